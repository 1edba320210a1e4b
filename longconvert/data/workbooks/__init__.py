"""Spreadsheets, with each cell as its program shows it."""
