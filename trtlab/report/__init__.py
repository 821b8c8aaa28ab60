"""Everything that draws or formats: figures, the page, widgets, the ticket and the console."""
