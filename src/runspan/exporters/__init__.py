"""Where finished spans and their events go."""
