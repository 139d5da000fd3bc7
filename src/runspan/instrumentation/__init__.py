"""Patches that trace model clients and frameworks as they are imported."""
