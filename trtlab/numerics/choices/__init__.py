"""Outputs that follow a choice, such as TopK or NMS: whether near-ties explain a difference.

`ties.py` is the entry. `dependence.py` finds the choices behind an output, `rivals.py` the candidates of each, and
`branches.py` what each candidate would put in the outputs. `lists.py` holds the observed rows against those, and
`plugin_lists.py` does all that for TensorRT's NMS plugins. `hull.py` is the rough test that serves where the
candidates cannot be listed.

The "lister" is the last node on the way to an output that makes a list. A "lane" is one of its lists, such as one
image's, and a "place" is a position in a list. A score's "play" is how far it may move within its band.
"""
