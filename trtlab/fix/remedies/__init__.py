"""A module for each kind of cure. It has `ORDER`, the less intrusive first, and `propose(patient)`, which yields
candidates, or nothing where it does not apply.
"""
