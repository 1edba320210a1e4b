"""The `cpu` back end, and the steps between a layer's products, in C."""
