"""The two event dialects, as views of spans."""
