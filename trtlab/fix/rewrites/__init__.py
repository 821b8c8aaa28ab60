"""A module for each way to replace a node by equal ones. `catalogue.py` lists them in order.

A rule takes a `NodeEdit`, and returns the results that stand in for the node's, or None if it does not apply.
"""
