"""The one way in which a model's own Python is run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from trtlab.base.guard import guarded
from trtlab.base.imports import Imports
from trtlab.case import Case
from trtlab.errors import CodeStopped


@dataclass
class UserCode:
    """How long a model's code may take, and a factory's imports."""

    timeout: float = Case().timeout
    imports: Imports | None = None
    stopped: str | None = None

    @classmethod
    def of(cls, case: Case) -> UserCode:
        """Returns the limits and imports for a case's model, with nothing imported yet."""
        script = case.model_file if case.factory else None
        return cls(case.timeout, Imports(script.resolve().parent) if script else None)

    @contextmanager
    def running(self, what: str, at_least: float = 0.0) -> Iterator[None]:
        """Runs the block as the user's code, which messages call `what`.

        Raises CodeStopped if the block exits, or outlasts both the timeout and `at_least` seconds.
        """
        self.check()
        imports = self.imports.active() if self.imports else nullcontext()
        # The case's paths start at the working folder, so that is put back if the code changes it.
        try:
            with chdir(Path.cwd()), imports, guarded(what, max(self.timeout, at_least)):
                yield
        except CodeStopped as stop:
            self.stopped = str(stop)
            raise

    def check(self) -> None:
        """Raises CodeStopped if the code was ever stopped, since a caller may have taken that for a refused input."""
        if self.stopped:
            raise CodeStopped(self.stopped)
