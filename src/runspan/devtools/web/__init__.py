"""The web page: its server, its data, and one run as a single file."""
