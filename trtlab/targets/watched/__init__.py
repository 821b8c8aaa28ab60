"""The calls that the user's own program made: recording them, and reading them as a target."""
