"""Masked and causal language modelling over long texts."""
