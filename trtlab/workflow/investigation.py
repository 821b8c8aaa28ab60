"""One case from export to verdict, in steps that a notebook can take one by one."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab.base.background import beside
from trtlab.base.files import write_text
from trtlab.base.guard import guarded
from trtlab.base.progress import say
from trtlab.base.startup import import_onnx_ir
from trtlab.case import Case
from trtlab.errors import CodeStopped, ExportError, InputError
from trtlab.feed.advice import advised
from trtlab.feed.deployment import Deployment
from trtlab.formats.prepared import is_worth_preparing, write_prepared
from trtlab.report.ticket import ticket_of
from trtlab.result import Result, SavedStudy
from trtlab.storage import store
from trtlab.storage.lock import locked
from trtlab.storage.staging import Staging, claim
from trtlab.targets.runner import Runner
from trtlab.targets.tensorrt.agent import load_driver
from trtlab.targets.tensorrt.choose import runners_for
from trtlab.targets.tensorrt.idle import Idle

if TYPE_CHECKING:
    from trtlab.diagnose.saved_engine import Infer
    from trtlab.subject.subject import Subject
    from trtlab.targets.target import Target
    from trtlab.workflow.steps import Steps


def _step(after: str | None) -> Callable[[Callable[[Investigation], None]], Callable[[Investigation], Result]]:
    """Returns a decorator that makes a method a step, which runs once, after the step that `after` names.

    A step that is interrupted leaves no worker, and can be run again.
    """

    def decorate(method: Callable[[Investigation], None]) -> Callable[[Investigation], Result]:
        @functools.wraps(method)
        def run(self: Investigation) -> Result:
            name = method.__name__.lstrip("_")
            if name in self._done or self._reopened:
                return self.result
            if after:
                getattr(self, after)()
            started = time.perf_counter()
            try:
                if self._steps is not None or after is None:
                    with self._lock():
                        method(self)
            except SystemExit as leaving:  # its status would be taken for a verdict
                self.close()
                raise CodeStopped(f"The model's code exits the program, with {leaving.code!r}. Remove that.") from None
            except InputError as error:
                self.close()
                raise advised(error, self.case) from None
            except BaseException:
                self.close()
                raise
            self._done.add(name)
            self.result.seconds[name] = round(time.perf_counter() - started, 3)
            return self.result

        return run

    return decorate


def _runners_for(deployment: Deployment) -> list[Runner]:
    """Returns the TensorRTs that the case needs. One with no GPU is idle where recorded outputs give the verdict."""
    case = deployment.case
    if case.forecast:
        return []
    runners = runners_for(deployment)
    capture = deployment.capture
    # A fresh engine has nothing to say of a program that does not use TensorRT.
    may_help = load_driver() and (capture is None or any(call.engine.uses_tensorrt for call in capture.calls))
    is_idle = (case.observed or capture) and not (case.via or case.engine or deployment.kits or may_help)
    return [Idle(runners[0])] if is_idle else runners


class Investigation:
    """Takes a case through its steps, each of which returns the result so far.

    Args:
        case: What to examine.
        out: The result folder, if one is to be written.
        runner: Takes TensorRT's place, under its own label.
        targets: Each makes a further target for the chain, once the model is loaded.
    """

    def __init__(
        self,
        case: Case,
        out: str | Path | None = None,
        runner: Runner | None = None,
        targets: Sequence[Callable[[Subject], Target]] = (),
    ) -> None:
        self._more_targets = targets
        self.case = case
        self._out = Path(out).expanduser() if out else None
        self._held = ExitStack()
        self._deployment = Deployment.of(case)
        self._runners = [runner] if runner else _runners_for(self._deployment)
        self.result = Result(case.title, case=case.to_dict(), folder=self._out)
        self._steps: Steps | None = None
        self._done: set[str] = set()
        self._saved: set[str] = set()
        self._reopened = False
        if self._out:
            claim(self._out, case)

    @classmethod
    def reopen(cls, folder: str | Path) -> Investigation:
        """Returns the finished investigation of a result folder. All its steps return the stored result."""
        reopened = cls(Case(model="(stored)"))
        reopened.result = store.load(folder)
        reopened._reopened = True
        return reopened

    @_step(after=None)
    def export(self) -> None:
        """Loads the model and its inputs, and exports it if it is not ONNX yet."""
        # The workers start up while this process imports and exports.
        for runner in self._runners:
            runner.warm_up()
        say("reading the model" if self.case.is_onnx else "exporting the model")
        import_onnx_ir()
        from trtlab.subject.fp8 import in_fp8
        from trtlab.subject.load import load_subject
        from trtlab.workflow import record
        from trtlab.workflow.steps import Steps

        try:
            subject = in_fp8(load_subject(self._deployment, self._export_opset))
        except ExportError as error:
            record.failed_export(self.result, str(error))
        else:
            more = [make(subject) for make in self._more_targets]
            self._steps = Steps(subject, self._runners, more, self.result, self._staging.folder, self._keep)

    def build(self, unless_idle: bool = False) -> Result:
        """Parses the graph and builds an engine, which needs no GPU.

        `unless_idle` leaves out an engine that has no GPU to run on, where recorded outputs give the verdict.
        """
        self._build()
        if not unless_idle and any(isinstance(runner, Idle) for runner in self._runners):
            self._build_idle()
        return self.result

    @_step(after="export")
    def _build(self) -> None:
        self._ready.build()

    @_step(after="export")
    def _build_idle(self) -> None:
        self._ready.build_idle()

    @_step(after="_build")
    def infer(self) -> None:
        """Runs every backend on every sample, and gives the verdict."""
        self._ready.infer()
        self._ready.announce()

    @_step(after="infer")
    def diagnose(self) -> None:
        """Finds the cause and the culprits of each broken link, and writes the reproducer."""
        self._ready.diagnose()

    @_step(after="diagnose")
    def cure(self) -> None:
        """Searches for a verified fix."""
        self._ready.fix()

    @_step(after="export")
    def sweep_shapes(self) -> None:
        """Runs a dynamic model at the ends of its profile, at odd sizes and at larger batches."""
        self._ready.sweep_shapes()

    def compare_saved(self, infer: Infer | None = None) -> SavedStudy:
        """Holds the engine as built against itself saved and loaded, rerun and rebuilt, and against `infer`."""
        from trtlab.diagnose.saved_engine import compare_saved

        self.export()
        if infer:
            infer = guarded("Your infer function", self.case.timeout)(infer)
        try:
            return compare_saved(self._ready.builds, self._ready.subject.samples, infer)
        finally:
            self.close()

    def finish(self) -> Result:
        """Takes the steps that are left, writes the result folder if there is one, and ends the workers."""
        if self._reopened:
            return self.result
        try:
            self.diagnose()
            if self.case.fix:
                self.cure()
            if self._out and self._done != self._saved:
                with beside(self.close):
                    self._save(self._out)
        finally:
            self.close()
        return self.result

    def close(self) -> None:
        """Ends the workers. A later step starts new ones."""
        for runner in self._runners:
            runner.close()
        if self._steps:
            self._steps.forget_engines()

    @property
    def steps(self) -> Steps:
        """The exported model and its engines, for a bench."""
        if self._reopened:
            raise InputError("A stored result holds no model to experiment on. Set `model` in place of `stored`.")
        self.export()
        return self._ready

    def __enter__(self) -> Investigation:
        self._held.enter_context(self._lock())
        return self

    def __exit__(self, *error: Any) -> None:
        with self._held:
            self.close()
            if "_staging" in vars(self):
                self._staging.discard()

    def _lock(self) -> AbstractContextManager[object]:
        """Returns the result folder's lock. A notebook does not hold it between steps, as the next may never come."""
        return locked(self._out) if self._out else nullcontext()

    @functools.cached_property
    def _staging(self) -> Staging:
        return Staging(self._out)

    @property
    def _ready(self) -> Steps:
        if self._steps is None:
            raise InputError(f"{self.result.summary} Mend that first: {self.result.links[0].note}")
        return self._steps

    def _export_opset(self) -> int | None:
        """Returns the lowest opset that any of the installations needs."""
        return min(filter(None, (runner.traits.export_opset for runner in self._runners)), default=None)

    def _keep(self, result: Result) -> None:
        if self._out:
            self._staging.publish(result, finished=False)

    def _save(self, out: Path) -> None:
        feeds = self.result.tensors.get((self.result.focus, "input"))
        from_images = self._steps is not None and self._steps.subject.samples.from_images
        if feeds and is_worth_preparing(self.case, from_images, self.result):
            write_prepared(self._staging.folder, feeds)
        ticket = ticket_of(self.result)
        if ticket:
            write_text(self._staging.folder / "ticket.md", ticket.text + "\n")
        with self._lock():
            self._staging.publish(self.result)
        self._saved = set(self._done)
