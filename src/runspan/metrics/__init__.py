"""Metrics, derived from finished spans."""
