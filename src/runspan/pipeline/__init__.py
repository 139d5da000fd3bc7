"""The path that every span takes, whoever made it."""
