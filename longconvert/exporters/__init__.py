"""Exports for places that allow no custom code."""
