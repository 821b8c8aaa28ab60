"""Outputs that follow a choice, such as TopK or NMS: whether near-ties explain a difference.

`ties.py` leads. `dependence.py` finds the choices behind an output, `rivals.py` the candidates of each, and
`branches.py` what each candidate would put in the outputs. `lists.py` holds the observed rows against those.
`hull.py` is the rough test that serves where the candidates cannot be listed.
"""
