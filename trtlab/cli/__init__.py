"""The `trtlab` command."""

from trtlab.cli.commands import main

__all__ = ["main"]
