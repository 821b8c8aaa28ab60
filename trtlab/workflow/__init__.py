"""The steps of an investigation in order, and the one place where their findings become a Result."""
