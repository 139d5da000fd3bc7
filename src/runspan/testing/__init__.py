"""Helpers for the tests of programs that use runspan."""
