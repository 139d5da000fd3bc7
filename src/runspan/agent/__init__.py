"""A small reference agent, built only from what any user could use."""
