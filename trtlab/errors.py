"""The errors that trtlab raises on purpose."""


class InputError(Exception):
    """Something the user gave cannot be used. The message names the cause, and advises what to do."""


class CodeStopped(InputError):
    """The user's own code exited, or did not finish in time."""


class GraphCannotRun(InputError):
    """A node of the graph fails on an input, as it does on a shape that the export froze."""


class TimeUp(Exception):
    """The time that the user allowed for the steps after the verdict is spent."""


class Killed(Exception):
    """The process that ran the case died, and not in the user's code."""


class NoReference(Exception):
    """The CPU has no implementation of an operator, so the graph's right answer is unknown."""


class ExportError(Exception):
    """PyTorch could not export the model."""


def first_line(error: BaseException | str, limit: int = 400) -> str:
    """Returns the first line of another library's message, which may run to pages, cut at `limit` characters."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return (lines[0] if lines else type(error).__name__)[:limit]
