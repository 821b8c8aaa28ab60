"""The TensorRT runner, as the parent process sees it."""

from __future__ import annotations

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab.base.tensors import Tensors
from trtlab.result import EngineSummary
from trtlab.runners.contract import BuildOptions, EngineFailure
from trtlab.runners.gpu import load_driver
from trtlab.runners.tensorrt import builder_log
from trtlab.runners.worker import Worker

if TYPE_CHECKING:
    import onnx_ir as ir

_START_SECONDS = 180
_MACHINE_LACKS = re.compile(r"(?i)compute capability|unsupported SM|driver version is insufficient|no CUDA-capable")


class TensorRT:
    def __init__(
        self,
        library: str | None = None,
        memory: str | None = None,
        plugins: tuple[str, ...] = (),
        allow_host_code: bool = False,
    ) -> None:
        self._arguments = (library, memory, plugins, allow_host_code)
        self._workers = {tf32: self._worker(tf32) for tf32 in (True, False)}
        self._single_use: list[Worker] = []

    def warm_up(self) -> None:
        """Starts the workers in the background. The one without TF32 is of use only where engines can run."""
        self._workers[True].start()
        if load_driver():
            self._workers[False].start()

    @functools.cached_property
    def _hello(self) -> tuple[dict[str, str], str | None]:
        try:
            return self._workers[True].call("hello", timeout=_START_SECONDS)
        except EngineFailure as failure:
            return {}, failure.message

    @property
    def label(self) -> str:
        found = self._hello[0]
        return f"{found['product']} {found['version']}" if found else "TensorRT"

    @property
    def can_run(self) -> bool:
        return self._hello[1] is None

    @property
    def lack(self) -> str | None:
        """Why engines cannot run here."""
        return self._hello[1]

    def environment(self) -> dict[str, str]:
        found = {key: value for key, value in self._hello[0].items() if key not in ("product", "version")}
        return {"TensorRT": self.label, **found} if self._hello[0] else {}

    def build(self, model: ir.Model, options: BuildOptions) -> WorkerEngine:
        from trtlab.formats.onnx_model import write_model

        if not self._hello[0]:
            raise EngineFailure("unavailable", str(self.lack))
        worker = self._workers[options.tf32]
        with tempfile.TemporaryDirectory(prefix="trtlab-", ignore_cleanup_errors=True) as folder, self._explained():
            path = Path(folder, "model.onnx")
            write_model(model, path)
            with worker.turn:
                worker.call("hello", timeout=_START_SECONDS)
                handle, summary = worker.call("build", str(path), options, timeout=options.timeout)
                return WorkerEngine(self, worker, handle, summary, options.timeout)

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> WorkerEngine:
        worker = self._worker(options.tf32) if new_process else self._workers[options.tf32]
        if new_process:
            self._single_use.append(worker)
        with self._explained():
            worker.call("hello", timeout=_START_SECONDS)
            handle, summary = worker.call("load", plan, timeout=options.timeout)
        summary.plan_bytes = len(plan)
        return WorkerEngine(self, worker, handle, summary, options.timeout)

    def close(self) -> None:
        for worker in [*self._workers.values(), *self._single_use]:
            worker.stop()

    def _worker(self, tf32: bool) -> Worker:
        # Clearing the builder's flag does not turn TF32 off in every release; this variable does.
        return Worker("trtlab.runners.adapter:Adapter", self._arguments, {} if tf32 else {"NVIDIA_TF32_OVERRIDE": "0"})

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Adds the library's own words to a failure, and keeps this machine's lacks from being blamed on the model."""
        try:
            yield
        except EngineFailure as failure:
            said = "" if failure.kind == "unsupported" else builder_log.last_words(failure.log)
            message, kind = f"{failure.message} {said}".strip(), failure.kind
            if _MACHINE_LACKS.search(message):
                kind = "unavailable"
            elif not self.can_run and kind != "unavailable" and (kind != "unsupported" or "lugin" in message):
                kind = "unavailable"
                message = f"Without a GPU the build stopped, as it does for operators that plugins implement. {message}"
            raise EngineFailure(kind, message, failure.nodes, failure.log) from None


class WorkerEngine:
    def __init__(self, runner: TensorRT, worker: Worker, handle: int, summary: EngineSummary, timeout: float) -> None:
        self._runner, self._worker, self._handle, self._timeout = runner, worker, handle, timeout
        self._generation = worker.generation
        self.summary, self.log = summary, worker.log
        summary.messages = builder_log.messages(worker.log)

    def run(self, feeds: Tensors) -> Tensors:
        return self._call("run", feeds)

    def latency_ms(self, feeds: Tensors) -> float:
        return self._call("latency_ms", feeds)

    def plan(self) -> bytes:
        return self._call("plan")

    def close(self) -> None:
        with contextlib.suppress(EngineFailure):
            self._call("release")

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._generation != self._worker.generation:
            raise EngineFailure("unavailable", "The process that held this engine has ended. Build the engine again.")
        with self._runner._explained():
            return self._worker.call(method, self._handle, *arguments, timeout=self._timeout)
