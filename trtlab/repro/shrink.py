"""Makes a failing piece's batch, channels and size as small as the fault allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import onnx_ir as ir

from trtlab.base.tensors import Shapes, is_float
from trtlab.diagnose.search.probe import Piece
from trtlab.feed.synthetic import resized
from trtlab.graph import walk
from trtlab.targets.profile import ranges_of


def shrink(piece: Piece, still_fails: Callable[[Piece], bool]) -> Piece:
    """Returns the smallest form of the piece that was tried and `still_fails`."""
    if any(spec.is_dynamic for spec in walk.input_specs(piece.model)):
        return piece  # its fault is bound up with its profile
    piece = next(filter(still_fails, _smaller_space(piece)), piece)
    piece = next(filter(still_fails, _smaller_batch(piece)), piece)
    counts = {size for shape in _shapes(piece).values() for size in _channels(shape)}
    for count in sorted(counts, reverse=True)[:4]:
        piece = next(filter(still_fails, _fewer_channels(piece, count)), piece)
    return piece


def _shapes(piece: Piece) -> Shapes:
    """Returns the shapes of the piece's inputs and float weights."""
    weights = {name: walk.constant(value) for name, value in piece.model.graph.initializers.items()}
    return {
        name: array.shape
        for name, array in {**weights, **piece.feeds}.items()
        if name in piece.feeds or is_float(array)
    }


def _channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the sizes that may be channels. An image's last axes are space, and a kernel's are its extent."""
    return shape[:2] if len(shape) > 3 else shape


def _smaller_space(piece: Piece) -> Iterator[Piece]:
    # The remainder stays, since faults of strides and borders depend on it.
    for unit in (4, 8, 32):
        shapes = {}
        for name, array in piece.feeds.items():
            sides = [min(side, side % unit + unit) for side in array.shape[2:]]
            shapes[name] = (*array.shape[:2], *sides)
        yield from _reshaped(piece, shapes)


def _smaller_batch(piece: Piece) -> Iterator[Piece]:
    for rows in (1, 2):
        batches = {name: array.shape for name, array in piece.feeds.items() if array.ndim > 1}
        yield from _reshaped(piece, {name: (min(rows, shape[0]), *shape[1:]) for name, shape in batches.items()})


def _fewer_channels(piece: Piece, count: int) -> Iterator[Piece]:
    """Yields the piece with fewer channels, and groups, wherever there are `count`."""
    for fewer in [size for size in (1, 2, 8) if size < count]:
        shapes = {}
        for name, shape in _shapes(piece).items():
            channels = [fewer if size == count else size for size in _channels(shape)]
            shapes[name] = (*channels, *shape[len(channels) :])
        for smaller in _reshaped(piece, shapes):
            for node in smaller.model.graph:
                for name in ("group", "num_groups"):
                    if walk.attribute(node, name) == count:
                        node.attributes[name] = ir.AttrInt64(name, fewer)
            yield smaller


def _reshaped(piece: Piece, shapes: Shapes) -> Iterator[Piece]:
    """Yields the piece at those shapes, unless it has them already."""
    own = _shapes(piece)
    shapes = {name: shape for name, shape in shapes.items() if shape != own[name]}
    if not shapes:
        return
    model = piece.model.clone()
    feeds = resized(piece.feeds, shapes)
    for name, value in walk.values_by_name(model.graph).items():
        if name in shapes:
            if value.is_initializer():
                value.const_value = ir.tensor(resized({name: walk.constant(value)}, shapes)[name], name=name)
            value.shape = ir.Shape(shapes[name])
    spans, values = ranges_of([feeds])
    yield Piece(model, feeds, piece.options.with_shapes(spans, values))
