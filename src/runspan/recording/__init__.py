"""Tracers, runs and steps: where spans are made."""
