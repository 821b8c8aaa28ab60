"""A module for each cause. It has `BACKENDS`, the links it can explain; `ORDER`, its turn; and
`explain(evidence)`, which returns a Finding, or None. Only a proven Finding ends the search.
"""
