"""Draws and formats a result: figures, the page, the ticket and the console. It starts nothing."""
