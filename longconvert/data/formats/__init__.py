"""The text of a document, as a viewer shows it. One file for each format."""
