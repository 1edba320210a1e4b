"""Extractive question answering over long documents."""
