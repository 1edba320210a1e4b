"""Running a finished model: evaluation, prediction over files, and precision."""
