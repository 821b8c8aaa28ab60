"""Takes the user's names, weights and inputs out of a piece."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.tensors import cast, finite, is_float
from trtlab.diagnose.search.probe import Piece
from trtlab.formats.calibration_cache import ENTROPY, Cache, parse_cache
from trtlab.graph import walk
from trtlab.targets.tensorrt import agent

# Their float operands say what the operator does, and are not learned.
_CONFIGURED = {"Resize", "Upsample", "Pow", "Clip", "Range", "Pad", "NonMaxSuppression", "OneHot", "Dropout"}
_SETTING_SIZE = 8


def anonymous(piece: Piece) -> Piece:
    """Returns a copy with plain names and no metadata, and with builder options that use the new names."""
    model = piece.model.clone()
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    inputs = {walk.name_of(value): f"input{index}" for index, value in enumerate(model.graph.inputs)}
    tensors, layers = _rename_tensors(model, inputs), _rename_nodes(model)
    for graph in model.graphs():
        graph.name, graph.doc_string = "repro", None

    def renamed(by_name: dict) -> dict:
        return {inputs[name]: item for name, item in by_name.items() if name in inputs}

    options = piece.options.with_shapes(renamed(piece.options.shapes), renamed(piece.options.values))
    return Piece(model, renamed(piece.feeds), replace(options, flags=_renamed_flags(options.flags, layers, tensors)))


def _rename_tensors(model: ir.Model, inputs: dict[str, str]) -> dict[str, str]:
    """Renames the model's tensors in place, and returns the new name for each old one."""
    values = list(dict.fromkeys(value for graph in model.graphs() for value in walk.values_by_name(graph).values()))
    names = {value: f"{'weight' if value.is_initializer() else 'tensor'}{index}" for index, value in enumerate(values)}
    names |= {value: f"output{index}" for index, value in enumerate(model.graph.outputs)}
    names |= {value: inputs[walk.name_of(value)] for value in model.graph.inputs}
    for value in values:
        value.metadata_props.clear()
        value.doc_string = None
        if value.const_value is not None:  # tensors are shared with the user's model, and carry a name
            value.const_value = ir.tensor(value.const_value.numpy())
        if value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
    tensors = {walk.name_of(value): name for value, name in names.items()}
    ir.convenience.rename_values(list(names), list(names.values()))
    return tensors


def _rename_nodes(model: ir.Model) -> dict[str, str]:
    """Renames the model's nodes in place, and returns the new name for each old one."""
    layers = {}
    for index, node in enumerate(model.graph.all_nodes()):
        layers[walk.name_of(node)] = f"{node.op_type}{index}"
        node.name, node.doc_string = f"{node.op_type}{index}", None
        node.metadata_props.clear()
    return layers


def _renamed_flags(flags: BuilderFlags, layers: dict[str, str], tensors: dict[str, str]) -> BuilderFlags:
    """Returns the flags under the new names. A pattern holds part of a name, so its layers take its place."""

    def by_layer(settings: dict[str, str]) -> dict[str, str]:
        own = {new: agent.setting_of(old, settings) for old, new in layers.items()}
        general = {"*": settings["*"]} if "*" in settings else {}
        return general | {name: value for name, value in own.items() if value and value != settings.get("*")}

    return replace(
        flags,
        layer_precisions=by_layer(flags.layer_precisions),
        layer_output_types=by_layer(flags.layer_output_types),
        layer_devices=by_layer(flags.layer_devices),
        io_formats={tensors[name]: entry for name, entry in flags.io_formats.items() if name in tensors},
        calibration=flags.calibration and _renamed_cache(parse_cache(flags.calibration), tensors),
    )


def _renamed_cache(cache: Cache, tensors: dict[str, str]) -> str:
    """Returns the cache's text under the new names, and with the header that trtexec and Polygraphy take.

    It always has a scale, since an empty cache would make the builder calibrate.
    """
    scales = {tensors[name]: scale for name, scale in cache.scales.items() if name in tensors}
    return Cache(scales or {"none": 1.0}, ENTROPY).text()


def with_random_weights(piece: Piece) -> Piece:
    """Returns a copy whose weights are random, of the same sign and order of magnitude."""
    model, random = piece.model.clone(), np.random.default_rng(0)
    for value in _weights(model):
        value.const_value = ir.tensor(_like(walk.constant(value), random), name=value.name)
    return Piece(model, piece.feeds, piece.options)


def with_random_inputs(piece: Piece) -> Piece:
    """Returns a copy whose inputs are random in the same way. Small integer inputs are settings, and stay."""
    random = np.random.default_rng(1)
    feeds = {name: array if _is_setting(array) else _like(array, random) for name, array in piece.feeds.items()}
    return Piece(piece.model, feeds, piece.options)


def disclosed(piece: Piece, own_weights: bool, own_inputs: bool) -> list[str]:
    """Returns, in words, all of the user's that a disguised piece still holds."""
    ops = ", ".join(dict.fromkeys(node.op_type for node in piece.model.graph.all_nodes()))
    weights = list(_weights(piece.model))
    constants = [v for graph in piece.model.graphs() for v in graph.initializers.values() if v not in weights]
    settings = sum(walk.constant(value).size for value in constants)
    settings += sum(array.size for array in piece.feeds.values() if _is_setting(array) and not own_inputs)
    found = [f"the operators {ops} with their attributes and how they are connected"]
    if settings:
        found.append(f"the constants that configure them (axes, sizes, scales, scalars), {settings:,} in all")
    if piece.options.flags.calibration:
        found.append("the INT8 scales of their tensors")
    if weights:
        count = sum(walk.constant(value).size for value in weights)
        found.append(f"{count:,} of your weights" if own_weights else "the order of magnitude of their weights")
    values = sum(array.size for array in piece.feeds.values())
    if own_inputs:
        return [*found, f"{values:,} values of your input or computed from it"]
    return [*found, "the order of magnitude of their inputs"]


def has_weights(piece: Piece) -> bool:
    """Returns whether the piece holds anything that was learned."""
    return any(True for _ in _weights(piece.model))


def _weights(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            array = walk.constant(value)
            configures = array.size <= _SETTING_SIZE and all(user.op_type in _CONFIGURED for user, _ in value.uses())
            if not (configures or _is_setting(array) or array.size <= 1):
                yield value


def _is_setting(array: np.ndarray) -> bool:
    return not array.size or (not is_float(array) and array.size <= _SETTING_SIZE)


def _like(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Returns random values with only the array's sign and order of magnitude, or its range of integers."""
    values = finite(cast(array, np.float64))
    if not is_float(array):
        return cast(random.integers(int(values.min()), int(values.max()), array.shape, endpoint=True), array.dtype)
    scale = 2.0 ** np.round(np.log2(np.sqrt(np.mean(values**2)) or 1.0))
    noise = random.standard_normal(array.shape) * scale
    return cast(np.abs(noise) if values.min() >= 0 else noise, array.dtype)
