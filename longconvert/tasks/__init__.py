"""All that is particular to each head. `table.TASKS` lists them."""
