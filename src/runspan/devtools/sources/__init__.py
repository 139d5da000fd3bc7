"""Readers: each turns one kind of trace into runs."""
