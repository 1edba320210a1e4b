"""The `cpu` back end, and the steps between int8 products, in C."""
