"""A checklist: the same questions about every document, all answered in one pass."""
