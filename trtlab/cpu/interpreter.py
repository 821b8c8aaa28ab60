"""The reference: a graph run node by node, with no optimisation and nothing narrower than FP32.

Going node by node lets a hook round, nudge or record any tensor, and lets any tensor be given or asked for.
"""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence, Set
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Tensors, widen
from trtlab.cpu.kernels import Kernel
from trtlab.errors import InputError
from trtlab.graph import walk

Compute = Callable[[list[Any]], list[Any]]
# Called in place of each node, with its arguments and the function that computes it.
Hook = Callable[[ir.Node, list[Any], Compute], list[Any]]
_Scope = MutableMapping[str, Any]


class Interpreter:
    """Runs one model on the CPU, and keeps each node's kernel from run to run."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.output_names = [walk.name_of(value) for value in model.graph.outputs]
        self._kernels: dict[ir.Node, Kernel] = {}
        self._plan = functools.lru_cache(maxsize=8)(functools.partial(_plan, model.graph))

    def fell_back(self, node: ir.Node) -> bool:
        """Returns whether the onnx package had to compute the node, since ONNX Runtime could not."""
        return node in self._kernels and self._kernels[node].fell_back

    def run(self, given: Tensors, wanted: Sequence[str] | None = None, hook: Hook | None = None) -> Tensors:
        """Returns tensors of the graph by name.

        Args:
            given: The inputs, and any inner tensors that are not to be computed.
            wanted: The names of the tensors to return. By default they are the graph's outputs.
            hook: Is called in place of each node.

        Raises:
            NoReference: If the CPU cannot compute an operator.
            InputError: If the graph cannot run on these inputs.
        """
        wanted = self.output_names if wanted is None else wanted
        steps, read = self._plan(tuple(wanted), frozenset(given))
        scope: _Scope = {name: widen(value) for name, value in given.items() if name in read}
        with np.errstate(all="ignore"):
            for node, spent in steps:
                self._step(node, scope, hook, protected=given)
                for name in spent:
                    scope.pop(name, None)
        return {name: scope[name] if name in scope else _weight(self.model.graph.initializers[name]) for name in wanted}

    def _step(self, node: ir.Node, scope: _Scope, hook: Hook | None, protected: Any = ()) -> None:
        """Computes a node and stores its results in `scope`, but for those named in `protected`."""
        if node.op_type == "If":
            branch = "then_branch" if _fetch(node.inputs[0], scope).item() else "else_branch"
            results = self._body(node.attributes[branch].as_graph(), [], scope, hook)
        elif node.op_type == "Loop":
            results = self._loop(node, scope, hook)
        elif node.op_type == "Scan" and walk.opset(self.model) >= 9:
            results = self._scan(node, scope, hook)
        elif node.op_type == "Constant" and "value" in node.attributes:
            results = [widen(node.attributes["value"].value.numpy())]
        else:
            kernel = self._kernel(node)
            arguments = [_fetch(value, scope) for value in kernel.operands]
            results = hook(node, arguments, kernel) if hook else kernel(arguments)
        for value, result in zip(node.outputs, results, strict=False):
            if value.name and value.name not in protected:
                scope[value.name] = result

    def _kernel(self, node: ir.Node) -> Kernel:
        if node not in self._kernels:
            self._kernels[node] = Kernel(node, self.model.opset_imports)
        return self._kernels[node]

    def _body(self, graph: ir.Graph, arguments: list[Any], outer: _Scope, hook: Hook | None) -> list[Any]:
        scope = ChainMap(dict(zip(map(walk.name_of, graph.inputs), arguments, strict=False)), outer)
        for node in graph:
            self._step(node, scope, hook)
        return [_fetch(value, scope) for value in graph.outputs]

    def _loop(self, node: ir.Node, scope: _Scope, hook: Hook | None) -> list[Any]:
        trips, condition, *carried = (_fetch(walk.operand(node, p), scope) for p in range(max(2, len(node.inputs))))
        body = node.attributes["body"].as_graph()
        scanned: list[list[Any]] = [[] for _ in body.outputs[1 + len(carried) :]]
        going = np.asarray(True) if condition is None else condition
        trip = 0
        while (condition is None or going.item()) and (trips is None or trip < trips.item()):
            if trip >= limits.LOOP_TRIPS:
                raise InputError(f"Loop {node.name} runs more than {limits.LOOP_TRIPS:,} times. Use a shorter input.")
            going, *results = self._body(body, [np.asarray(trip, np.int64), going, *carried], scope, hook)
            carried = results[: len(carried)]
            for stack, item in zip(scanned, results[len(carried) :], strict=True):
                stack.append(item)
            trip += 1
        empty = [_empty_stack(value) for value in body.outputs[1 + len(carried) :]]
        return [*carried, *(np.stack(stack) if stack else none for stack, none in zip(scanned, empty, strict=True))]

    def _scan(self, node: ir.Node, scope: _Scope, hook: Hook | None) -> list[Any]:
        def oriented(side: str, count: int) -> Iterator[tuple[int, int]]:
            """Returns the axis and the step of each scanned input or output."""
            axes = walk.attribute(node, f"scan_{side}_axes", [0] * count)
            backward = walk.attribute(node, f"scan_{side}_directions", [0] * count)
            return zip(axes, (-1 if flag else 1 for flag in backward), strict=True)

        body = node.attributes["body"].as_graph()
        given = [_fetch(value, scope) for value in node.inputs]
        kept = len(given) - walk.attribute(node, "num_scan_inputs")
        state = given[:kept]
        scanned = given[kept:]
        rounds = []
        layouts = zip(scanned, oriented("input", len(scanned)), strict=True)
        sequences = [np.moveaxis(array, axis, 0)[::step] for array, (axis, step) in layouts]
        for items in zip(*sequences, strict=True):
            results = self._body(body, [*state, *map(np.asarray, items)], scope, hook)
            state = results[:kept]
            rounds.append(results[kept:])
        stacks = zip(zip(*rounds, strict=True), oriented("output", len(body.outputs) - kept), strict=False)
        return [*state, *(np.stack(stack[::step], axis) for stack, (axis, step) in stacks)]


def _plan(graph: ir.Graph, wanted: Sequence[str], given: Set[str]) -> tuple[list[tuple[ir.Node, list[str]]], set[str]]:
    """Returns the nodes to run, each with the tensors that are of no use after it, and all names that are needed."""
    steps = []
    read = set(wanted)
    for node in reversed(walk.ancestors(graph, wanted, given)):
        operands = set(map(walk.name_of, walk.reads(node)))
        steps.append((node, list(operands.union(map(walk.name_of, node.outputs)) - read)))
        read |= operands
    return steps[::-1], read


def _fetch(value: ir.Value | None, scope: _Scope) -> Any:
    if value is None:
        return None
    return scope[value.name] if value.name and value.name in scope else _weight(value)


def _weight(value: ir.Value) -> Any:
    assert value.const_value is not None, f"nothing computes {value.name}"
    return widen(value.const_value.numpy())


def _empty_stack(value: ir.Value) -> np.ndarray:
    """Returns what a Loop that never ran gives for one of its scanned outputs."""
    shape = [size if isinstance(size, int) else 0 for size in value.shape or ()]
    return widen(np.zeros((0, *shape), (value.dtype or ir.DataType.FLOAT).numpy()))
