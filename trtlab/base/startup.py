"""Makes a process start sooner. Only for trtlab's own processes, since it changes the interpreter's state."""

import atexit
import gc
import sys

# Imports and graphs make many objects that stay, so frequent collections find little.
_COLLECT_AFTER = 50_000


def speed_up() -> None:
    """Makes the garbage collector and nbformat do less. Call it before the heavy imports."""
    gc.set_threshold(_COLLECT_AFTER)
    atexit.register(gc.freeze)  # or Python would go through all of them once more as it ends
    # nbformat imports jsonschema, and that imports this package if JupyterLab has installed it. It takes seconds
    # to load, and checks a kind of address that notebooks do not hold.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
