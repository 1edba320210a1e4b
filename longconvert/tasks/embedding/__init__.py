"""Embedding and reranking long documents, for search."""
