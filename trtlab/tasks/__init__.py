"""What outputs mean to the user, and what a difference does to that. A file for each task."""
