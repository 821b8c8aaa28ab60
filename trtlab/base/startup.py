"""Makes a process start sooner."""

import atexit
import gc
import importlib
import sys
from types import ModuleType

# Imports and graphs make many objects that stay, so frequent collections find little.
_COLLECT_AFTER = 50_000
# They take most of onnx-ir's import, up to two seconds, and serve only arithmetic on symbolic sizes.
_SYMBOLIC = ("sympy", "onnx_ir._symbolic_shapes")


def speed_up() -> None:
    """Makes the garbage collector and nbformat do less.

    Call it before the heavy imports, and only in trtlab's own processes, since it changes the interpreter's state.
    """
    gc.set_threshold(_COLLECT_AFTER)
    atexit.register(gc.freeze)  # or Python would go through all of them once more as it ends
    # nbformat imports jsonschema, and that imports this package if JupyterLab has installed it. It takes seconds
    # to load, and checks a kind of address that notebooks do not hold.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def import_onnx_ir() -> None:
    """Imports onnx-ir, which then imports SymPy only if it comes to use it."""
    deferred = [name for name in _SYMBOLIC if name not in sys.modules]
    sys.modules.update({name: _forwarding(name) for name in deferred})
    try:
        importlib.import_module("onnx_ir")
    finally:
        for name in deferred:
            del sys.modules[name]


def _forwarding(name: str) -> ModuleType:
    """Returns a module that hands out the attributes of the named one. LazyLoader's would load at `import`."""
    module = ModuleType(name)
    vars(module)["__getattr__"] = lambda attribute: getattr(importlib.import_module(name), attribute)
    return module
