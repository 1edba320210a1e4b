"""What the tools know about each architecture. `table.FAMILIES` lists them; none is imported until it is used."""
