"""The things under test, and the runners that build and run their engines."""
