"""Sentences and passages of a document: ranking them, skimming, and showing evidence."""
