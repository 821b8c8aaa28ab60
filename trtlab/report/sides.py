"""Says which side of a comparison is right, and what each run is called.

Every run is measured against the reference, which is the ONNX graph on the CPU. But that graph was made from the
user's source, so where the two differ, it is the source that is right and the reference that is wrong.
"""

from __future__ import annotations

from trtlab.result import SOURCE_STAGES, Link, Result

_GRAPHS = {"export": "the exported graph", "conversion": "the deployed graph"}


def is_source(link: Link) -> bool:
    """Returns whether the link ran what the reference's graph was made from."""
    return link.stage in SOURCE_STAGES


def contradicted_source(result: Result) -> Link | None:
    """Returns the source's link if the verdict is that the graph differs from its source, and otherwise None."""
    link = result.decisive
    return link if link and link.broken and link.comparisons and is_source(link) else None


def right_backend(result: Result) -> str:
    """Returns the id of the backend whose outputs count as right."""
    source = contradicted_source(result)
    return source.backend if source else "reference"


def caption(result: Result, backend: str) -> str:
    """Returns what the backend's outputs are called under a picture or beside a value."""
    label, source = result.labels.get(backend, backend), contradicted_source(result)
    if source is None:
        return f"{label} (reference)" if backend == "reference" else label
    if backend == "reference":
        return _GRAPHS[source.stage]
    return f"{label} (correct)" if backend == source.backend else label


def judged(result: Result, link: Link) -> str:
    """Returns the name of the link's row. What a source's link finds is said of the graph, and not of the source."""
    label = result.labels[link.backend]
    is_of_graph = link.stage == "conversion" or (is_source(link) and link.broken)
    return f"{_GRAPHS[link.stage]}, against {label}" if is_of_graph and link.comparisons else label
