"""Each provider's request, reply and stream format, with no knowledge of any SDK."""
