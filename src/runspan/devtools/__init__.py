"""Trace Detective: open any trace, see the run, learn why it failed."""
