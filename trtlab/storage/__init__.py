"""Result folders: how they are written whole, and read back in every later release."""
