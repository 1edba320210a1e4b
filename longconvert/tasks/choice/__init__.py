"""Multiple choice. It has no training command; use Trainer."""
