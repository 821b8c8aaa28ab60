"""The user's PyTorch model behind a flat interface: tensors in by name, tensors out by name."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

from trtlab.base.tensors import Spec, Tensors, to_numpy
from trtlab.errors import CodeStopped, InputError, first_line
from trtlab.export.user_code import UserCode

_TRAINING_FLAGS = ("train", "training")
_TRAINING_KINDS = ("Drop", "BatchNorm", "RReLU")
# How many inputs a forward with *args is offered.
_MOST_INPUTS = 16


class TorchModel:
    """A copy of the user's model on the CPU. The original keeps its mode, device and running statistics."""

    def __init__(self, original: Any, evaluating: bool = False, code: UserCode | None = None) -> None:
        self._original = original
        self._evaluating = evaluating
        self.code = code or UserCode()
        self.program = original if isinstance(original, torch.export.ExportedProgram) else None
        if self.program is not None and evaluating:
            self.program = _without_training(self.program)
        with self.code.running("Copying the model"):
            self.module = self.program.module() if self.program is not None else _copy(original).cpu()
            if evaluating and self.program is None:
                self.module.eval()
        self.is_script = isinstance(self.module, torch.jit.ScriptModule)
        self.inputs, self.optional = self._signature()
        self._as_dtype = functools.cache(lambda dtype: _copy(self.module).to(dtype))

    def evaluating(self) -> TorchModel:
        """Returns the same model with everything that is meant for training switched off."""
        return TorchModel(self._original, evaluating=True, code=self.code)

    def settled(self, feeds: Tensors) -> TorchModel:
        """Returns this model if it behaves on `feeds` as in eval mode, and otherwise a copy in eval mode."""
        # Running a model in train mode moves its statistics, so that is done to a copy of the copy.
        given = TorchModel(self._original, code=self.code)
        in_eval = self.evaluating()
        # The copy in eval mode runs under a function mode, and any such mode turns a transformer's fast path off.
        with _Unchanged() if given._is_python else nullcontext():
            outputs = given.run(feeds)
        try:
            expected = in_eval.run(feeds)
        except InputError:
            return self
        if expected.keys() != outputs.keys():
            return in_eval
        same = all(array.tobytes() == outputs[name].tobytes() for name, array in expected.items())
        is_in_train_mode = self.program is None and self.module.training
        return self if same and not is_in_train_mode else in_eval

    def float_type(self) -> str:
        """Returns the name of its weights' type, such as float32."""
        floats = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
        return str(next(floats, torch.float32)).removeprefix("torch.")

    def training_modules(self) -> list[tuple[str, str]]:
        """Returns the name and class of each module that is in train mode and behaves differently there."""
        found = []
        for name, module in self.module.named_modules():
            kind = getattr(module, "original_name", type(module).__name__)  # TorchScript keeps the class's name there
            if module.training and any(word in kind for word in _TRAINING_KINDS):
                found.append((name, kind))
        return found

    def flat(self, names: list[str], module: Any = None) -> Flat:
        """Returns a module that takes the named inputs in order and returns a tuple."""
        if module is None:
            module = self.module
        force_eval = self._evaluating and self._is_python
        if self.program is not None:
            return Flat(module, None, self.program.call_spec.in_spec, force_eval)
        are_leading = names == [spec.name for spec in self.inputs[: len(names)]]
        return Flat(module, None if are_leading else names, None, force_eval)

    def run(self, feeds: Tensors, dtype: torch.dtype | None = None, seed: int = 0) -> Tensors:
        """Returns the outputs by name, computed in `dtype` if given. Raises InputError if the model fails."""
        tensors = [to_torch(array) for array in feeds.values()]
        if dtype is not None:
            tensors = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
        flat = self.flat(list(feeds), None if dtype is None else self._as_dtype(dtype))
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]), self.code.running("The model's forward"):
                torch.manual_seed(seed)
                named = list(_flatten(flat.call(*tensors), ""))
        except CodeStopped:
            raise
        except Exception as error:
            raise InputError(
                f"The model does not run in PyTorch on this input: {first_line(error)}. "
                "Check the input's shape and dtype, and that the model runs on the CPU."
            ) from None
        if not named:
            raise InputError("The model returns no tensor. Return a tensor, or a tuple or dict of them.")
        return {f"{name}_out" if name in feeds else name: to_numpy(tensor).copy() for name, tensor in named}

    @property
    def _is_python(self) -> bool:
        """Whether forward is plain Python, whose calls of F.dropout can be switched off as they happen."""
        return self.program is None and not self.is_script

    def _signature(self) -> tuple[list[Spec], set[str]]:
        """Returns the model's inputs, and the names of those that may be left out."""
        if self.program is not None:
            values = {node.name: node.meta.get("val") for node in self.program.graph.nodes}
            names = self.program.graph_signature.user_inputs
            if not all(isinstance(values.get(name), torch.Tensor) for name in names):
                raise InputError("The .pt2 program takes arguments that are not tensors. Export it with tensors alone.")
            return [_spec(name, values[name]) for name in names], set()
        if self.is_script:
            found = {item.name: item.has_default_value() for item in self.module.forward.schema.arguments[1:]}
        else:
            parameters = inspect.signature(self.module.forward).parameters.values()
            found = {
                p.name: p.default is not p.empty for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            }
            if any(p.kind is p.VAR_POSITIONAL for p in parameters):
                found |= {f"input_{index}": True for index in range(len(found), _MOST_INPUTS)}
        return [Spec(name) for name in found], {name for name, optional in list(found.items())[1:] if optional}


class Flat(torch.nn.Module):
    """What the exporters are given: tensors in, and a tuple of tensors out."""

    def __init__(self, model: Any, keywords: list[str] | None, layout: Any, force_eval: bool) -> None:
        super().__init__()
        self.model = model
        self._keywords = keywords
        self._layout = layout
        self._force_eval = force_eval
        self.training = False

    def call(self, *tensors: torch.Tensor) -> Any:
        """Calls the model, and returns its result as it is."""
        if self._layout is not None:
            positional, named = _pytree.tree_unflatten(tensors, self._layout)
        elif self._keywords:
            positional, named = (), dict(zip(self._keywords, tensors, strict=False))
        else:
            positional, named = tensors, {}
        with _NoDropout() if self._force_eval else nullcontext():
            return self.model(*positional, **named)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Returns the tensors in the model's result, in order."""
        return tuple(tensor for _, tensor in _flatten(self.call(*tensors), ""))


class _Unchanged(TorchFunctionMode):
    """A mode that changes no call."""

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        return function(*arguments, **(keywords or {}))


class _NoDropout(TorchFunctionMode):
    """Switches F.dropout off, which is on by default whatever the module's mode."""

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if "dropout" in getattr(function, "__name__", "") and keywords.get("training"):
            keywords = {**keywords, "training": False}
        return function(*arguments, **keywords)


def to_torch(array: np.ndarray) -> torch.Tensor:
    """Returns a copy of the array as a tensor, since a model may write to its input."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def _copy(module: Any) -> Any:
    # weight_norm and the like leave computed tensors on a module, which deepcopy refuses.
    tensors = [value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor)]
    try:
        with torch.no_grad():  # or a TorchScript copy's parameters are no leaves, and each use of them warns
            return copy.deepcopy(module, {id(value): value.detach().clone() for value in tensors if not value.is_leaf})
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({first_line(error)}). Export it, and give the ONNX file."
        ) from None


def _without_training(program: Any) -> Any:
    """Returns a copy of an exported program with every training flag off."""
    names = [node.name for node in program.graph.nodes]
    program = copy.deepcopy(program)
    for node, name in zip(program.graph.nodes, names, strict=True):
        node.name = name  # the copy renames `input`, and its signature does not
        schema = getattr(node.target, "_schema", None)
        for position, argument in enumerate(getattr(schema, "arguments", ())):
            if argument.name in _TRAINING_FLAGS and position < len(node.args):
                node.update_arg(position, False)
    program.graph_module.recompile()
    return program


def _spec(name: str, value: torch.Tensor) -> Spec:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return Spec(name, str(value.dtype).removeprefix("torch."), shape)


def _flatten(value: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor in a nested result, with a name made of its keys and positions."""
    if isinstance(value, torch.Tensor):
        yield path or "output", value
        return
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(item, f"{path}_{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _flatten(item, f"{path or 'output'}_{index}")
