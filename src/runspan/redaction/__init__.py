"""Keeps secrets out of spans, and values within bounds."""
