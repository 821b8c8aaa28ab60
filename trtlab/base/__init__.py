"""Small things that every other package may use, and that know nothing of cases or results."""
