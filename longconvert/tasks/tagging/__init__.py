"""Finding entities in long documents."""
