"""The `runspan` command."""
