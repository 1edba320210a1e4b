"""Reading users' files, whatever they hold."""
