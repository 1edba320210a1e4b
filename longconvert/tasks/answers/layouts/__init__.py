"""The layouts in which QA data comes. Each turns one record into passages with their questions."""
