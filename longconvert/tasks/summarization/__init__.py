"""Summarizing long documents."""
