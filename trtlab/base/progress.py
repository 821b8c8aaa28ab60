"""One line for each long step, on standard error, where terminals, notebooks and papermill all show it."""

import os
import sys


def say(message: str) -> None:
    """Silent under TRTLAB_QUIET."""
    if not os.environ.get("TRTLAB_QUIET"):
        print(f"trtlab: {message}", file=sys.stderr, flush=True)
