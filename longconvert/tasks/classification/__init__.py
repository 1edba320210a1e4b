"""Classifying documents and pairs of texts, and regression."""
