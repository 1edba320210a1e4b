"""Sparse attention, written once for every family: patterns, the plan, projections and SDPA."""
