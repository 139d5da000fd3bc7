"""What a run may spend, what it has spent, and how a refusal reaches the caller."""
