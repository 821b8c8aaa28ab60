"""Loads the PyTorch model that a case names. Every form here runs the user's code."""

from __future__ import annotations

import copy
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from trtlab.base.imports import without_arguments
from trtlab.case import Case
from trtlab.errors import InputError, first_line
from trtlab.export.user_code import UserCode
from trtlab.formats.loaded import check_file
from trtlab.formats.torch_file import load_tensors_only


def load_module(case: Case, code: UserCode) -> Any:
    """Returns the case's model, with its weights, as an nn.Module or an ExportedProgram. Raises InputError."""
    path = case.model_file
    if path is None:
        module = copy.deepcopy(case.model) if case.weights else case.model
    elif case.factory:
        check_file(path, limit=None)
        with code.running(f"{path.name}:{case.factory}"), without_arguments(path):
            module = _from_factory(path, case.factory, case.model_args)
    else:
        module = _from_archive(path)
    if case.weights:
        with code.running("Loading the weights"):
            _load_weights(module, Path(case.weights))
    return module


def _from_factory(path: Path, name: str, arguments: dict[str, Any]) -> Any:
    module_name = f"trtlab_model_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    source = sys.modules[module_name] = ModuleType(module_name)
    source.__file__ = str(path.resolve())
    try:
        exec(compile(path.read_bytes(), source.__file__, "exec"), vars(source))
    except Exception as error:
        raise InputError(f"{path} fails when run: {type(error).__name__}: {first_line(error)}. Mend it.") from None
    factory = getattr(source, name, None)
    if not callable(factory):
        own = [key for key, value in vars(source).items() if getattr(value, "__module__", None) == module_name]
        raise InputError(f"{path} has no function or class named {name}. It has: {', '.join(own) or 'none'}.")
    try:
        module = factory(**arguments)
    except Exception as error:
        raise InputError(f"{name}() in {path} fails: {first_line(error)}. Check model_args.") from None
    if not isinstance(module, torch.nn.Module | torch.export.ExportedProgram):
        raise InputError(f"{name}() in {path} returns a {type(module).__name__}. Return an nn.Module.")
    return module


def _from_archive(path: Path) -> Any:
    check_file(path, limit=None)
    try:
        if path.suffix.lower() == ".pt2":
            with path.open("rb") as file:
                return torch.export.load(file)
        return torch.jit.load(path, map_location="cpu")
    except Exception:
        raise InputError(
            f"{path} is cut short, or is not an .onnx, .pt2 or TorchScript model. "
            "For a checkpoint, give file.py:factory as the model and this file as --weights."
        ) from None


def _load_weights(module: Any, path: Path) -> None:
    check_file(path, limit=None)
    if path.suffix.lower() == ".safetensors":
        state = _safetensors(path)
    else:
        state = load_tensors_only(path, path)
        for key in ("state_dict", "model_state_dict", "model"):
            if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
                state = state[key]
    if not isinstance(state, Mapping):
        raise InputError(f"{path} holds no weights by name. Save the module's state_dict().")
    try:
        module.load_state_dict(_unwrapped(state, module))
    except (RuntimeError, TypeError, AttributeError) as error:
        detail = " ".join(str(error).split())[:300]
        raise InputError(f"{path} does not fit the model: {detail} Check model_args and the checkpoint.") from None


def _unwrapped(state: Mapping[str, Any], module: Any) -> Mapping[str, Any]:
    """Returns the weights without the prefixes that DataParallel and torch.compile add to their names."""
    for wrapper in ("module", "_orig_mod"):
        if state and all(key.startswith(f"{wrapper}.") for key in state) and not hasattr(module, wrapper):
            return _unwrapped({key.removeprefix(f"{wrapper}."): value for key, value in state.items()}, module)
    return state


def _safetensors(path: Path) -> Any:
    try:
        from safetensors.torch import load_file

        return load_file(path)
    except ImportError:
        raise InputError(f"{path} needs the safetensors package. Run `pip install safetensors`.") from None
    except Exception as error:
        raise InputError(f"{path} is cut short or damaged ({first_line(error)}). Copy it again.") from None
