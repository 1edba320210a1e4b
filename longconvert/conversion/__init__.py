"""From a source checkpoint to a converted one."""
