"""One installation of TensorRT, here or on another machine, as the rest of trtlab sees it."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import os
import shlex
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtlab.base.background import in_background
from trtlab.base.files import is_file, search_path
from trtlab.base.tensors import Tensors, cast, dtype_named
from trtlab.result import EngineSummary
from trtlab.targets.runner import BuildOptions, Engine, EngineFailure, Runner, Traits
from trtlab.targets.tensorrt import agent, replies
from trtlab.targets.tensorrt.connection import Connection, Lost

if TYPE_CHECKING:
    import onnx_ir as ir

# A worker's name, and whether it may use TF32.
_Worker = tuple[str, bool]
_MAIN = ("main", True)
_WITHOUT_TF32 = ("without TF32", False)
_PART_BYTES = 2**26


class TensorRT(Runner):
    """Builds and runs engines in the Python that the command `via` starts or, without one, in this Python.

    Plugins that are files of this machine are sent along, and other paths are looked for where TensorRT runs.
    """

    def __init__(
        self,
        library: str | None = None,
        memory: str | None = None,
        plugins: tuple[str, ...] = (),
        allow_host_code: bool = False,
        via: str | None = None,
    ) -> None:
        self._opening = {"library": library, "memory": memory, "host_code": allow_host_code}
        self._plugins = plugins
        self._via = via
        self._connection: Connection | None = None
        self._placed_plugins: list[str] | None = None
        self._greeting: agent.Message | None = None
        self._refusal: str | None = None
        self._numbers = itertools.count()
        self._connecting = threading.RLock()
        self._placing = threading.RLock()
        self._external_data = threading.RLock()

    def warm_up(self) -> None:
        """Starts the workers in the background. The one without TF32 is of use only where engines can run."""
        connection = self._connected()
        in_background(lambda: self._ask(connection, _MAIN, "start_builder", agent.START_SECONDS))
        if not self._via and agent.load_driver() and self._will_be_rtx():
            in_background(lambda: self._ask(connection, _WITHOUT_TF32, "start_builder", agent.START_SECONDS))

    @property
    def label(self) -> str:
        """The product and its version."""
        return self.environment().get("TensorRT", "TensorRT")

    @property
    def lack(self) -> str | None:
        """Why engines cannot run there, or None if they can."""
        if not self._hello():
            return self._refusal
        lost = self._connection.lost if self._connection else None
        return self._about_via(lost) if lost else self._hello()["lack"]

    @property
    def traits(self) -> Traits:
        """What the release can do."""
        hello = self._hello()
        return replies.traits_in(hello) if hello else Traits(typings=("strong", "weak"))

    def environment(self) -> dict[str, str]:
        """Returns the versions and hardware of the machine that TensorRT runs on."""
        return dict(self._hello().get("environment", {}))

    def build(self, model: ir.Model, options: BuildOptions) -> AgentEngine:
        """Returns a fresh engine. Raises EngineFailure."""
        built, log = self._build(model, options)
        summary = replies.summary_in(built, log, [node.name or "" for node in model.graph])
        return AgentEngine(self, self._connected(), self._worker_for(options), built, summary, log, options.timeout)

    def calibrate(self, model: ir.Model, options: BuildOptions, samples: Sequence[Tensors]) -> str:
        """Returns the cache that TensorRT's calibrator makes, by the algorithm of the header in `options`."""
        return str(self._build(model, options, samples=list(samples))[0].get("cache", ""))

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> AgentEngine:
        """Returns a saved engine. Raises EngineFailure."""
        worker = self._worker_for(options)
        try:
            return self._load(plan, options, worker, new_process)
        except EngineFailure as failure:
            # An engine runs only under the value that this variable had when it was built.
            if "NVIDIA_TF32_OVERRIDE" not in failure.log:
                raise
        return self._load(plan, options, _WITHOUT_TF32 if worker == _MAIN else _MAIN, new_process)

    def run_script(self, script: Path, plugins: Sequence[str], timeout: float) -> tuple[int | None, str]:
        """Sends the script's folder, and runs it there on those of the case's `plugins` that the folder lacks.

        Returns its exit status, or None if it did not end, and what it printed.
        """
        connection = self._connected()
        home = f"script-{next(self._numbers)}"
        try:
            for path in filter(Path.is_file, script.parent.rglob("*")):
                _put(connection, path, f"{home}/{path.relative_to(script.parent).as_posix()}")
            placed = dict(zip(self._plugins, self._plugins_there(connection), strict=True))
            arguments = [f"{home}/{script.name}", *(placed[path] for path in plugins)]
            done = connection.call("script", arguments=arguments, timeout=timeout)
            connection.call("remove", name=home)
        except (Lost, agent.Failure) as problem:
            return None, str(problem)
        return done["status"], done["output"]

    def close(self) -> None:
        """Ends the agent and its workers. A later call connects again."""
        with self._connecting:
            connection = self._connection
            self._connection = None
            self._placed_plugins = None
        if connection:
            connection.close()

    def _build(self, model: ir.Model, options: BuildOptions, **more: Any) -> tuple[agent.Message, str]:
        from trtlab.targets.model_file import on_disk

        if not self._hello():
            raise EngineFailure("unavailable", str(self.lack))
        connection = self._connected()
        worker = self._worker_for(options)
        with contextlib.ExitStack() as stack:
            path = stack.enter_context(on_disk(model))
            stack.enter_context(self._translated([node.name or "" for node in model.graph]))
            weights = path.with_name("model.onnx.data")
            if weights.exists():
                stack.enter_context(self._external_data)  # it has the same name for every model
                _put(connection, weights, weights.name)
            sent = path.read_bytes() if self._via else str(path)
            request = {"model": sent, "options": agent_options(options, model), **more}
            return self._ask(connection, worker, "build", options.timeout, **request)

    def _load(self, plan: bytes, options: BuildOptions, like: _Worker, new_process: bool) -> AgentEngine:
        connection = self._connected()
        worker = (f"new {next(self._numbers)}", like[1]) if new_process else like
        with self._translated():
            request = {"plan": plan, "dla_core": options.flags.dla_core}
            loaded, log = self._ask(connection, worker, "load", options.timeout, **request)
        return AgentEngine(self, connection, worker, loaded, replies.summary_in(loaded, log), log, options.timeout)

    def _hello(self) -> agent.Message:
        """Returns what the agent says of its TensorRT, or nothing if that cannot be reached."""
        if self._greeting is None:
            try:
                self._greeting = self._ask(self._connected(), _MAIN, "hello")[0]
            except (Lost, agent.Failure) as problem:
                said = "".join(getattr(problem, "log", "").strip().splitlines()[-1:])[:300]
                self._refusal = self._about_via(f"{problem} {said}".strip())
                self._greeting = {}
        return self._greeting or {}

    def _worker_for(self, options: BuildOptions) -> _Worker:
        """Returns the worker for those options. Only TensorRT-RTX needs a second one to do without TF32."""
        return _WITHOUT_TF32 if self.traits.is_rtx and not options.numerics.tf32 else _MAIN

    def _will_be_rtx(self) -> bool:
        """Returns whether this Python will load TensorRT-RTX, before any worker has answered."""
        return self._opening["library"] == "tensorrt_rtx" or not importlib.util.find_spec("tensorrt")

    def _connected(self) -> Connection:
        with self._connecting:
            if self._connection is None:
                self._connection = Connection(_words(self._via)) if self._via else _to_this_python()
                weakref.finalize(self, self._connection.close)
            return self._connection

    def _plugins_there(self, connection: Connection) -> list[str]:
        """Returns the plugins' paths where TensorRT runs, sending the files at the first call."""
        with self._placing:
            if self._placed_plugins is None:
                self._placed_plugins = [
                    _put(connection, Path(path), f"plugins/{Path(path).name}") if self._via and is_file(path) else path
                    for path in self._plugins
                ]
            return self._placed_plugins

    def _ask(self, connection: Connection, worker: _Worker, method: str, timeout: float = 0, **arguments: Any) -> Any:
        """Calls a worker's method. Returns its value, and what TensorRT printed meanwhile."""
        opening = {**self._opening, "plugins": self._plugins_there(connection)}
        request = {"worker": worker[0], "tf32": worker[1], "opening": opening, "timeout": timeout}
        return connection.call("ask", **request, command=method, arguments=arguments)

    @contextlib.contextmanager
    def _translated(self, nodes: Sequence[str] = ()) -> Iterator[None]:
        """Turns a lost connection or an agent's failure into EngineFailure. `nodes` are names that it may cite."""
        try:
            yield
        except Lost as loss:
            raise EngineFailure("unavailable", self._about_via(str(loss))) from None
        except agent.Failure as failure:
            raise replies.failure_in(failure, not self._hello().get("lack"), nodes) from None

    def _about_via(self, problem: str) -> str:
        return f"The --via command gives no TensorRT. {problem}" if self._via and not self._greeting else problem


class AgentEngine(Engine):
    """An engine in one of the agent's workers."""

    def __init__(
        self,
        runner: TensorRT,
        connection: Connection,
        worker: _Worker,
        built: agent.Message,
        summary: EngineSummary,
        log: str,
        timeout: float,
    ) -> None:
        self._runner = runner
        self._connection = connection
        self._worker = worker
        self._handle = built["handle"]
        self._timeout = timeout
        self.summary = summary
        self.log = log

    def run(self, feeds: Tensors, profile: int | None = None) -> Tensors:
        """Returns the outputs, in the engine's types."""
        outputs = self._call("run", feeds=self._as_sent(feeds), profile=profile)
        return {spec.name: outputs[spec.name].view(dtype_named(str(spec.dtype))) for spec in self.summary.outputs}

    def latency_ms(self, feeds: Tensors) -> float:
        """Returns the median time of a run."""
        return self._call("latency_ms", feeds=self._as_sent(feeds))

    def plan(self) -> bytes:
        """Returns the engine, serialised."""
        return self._call("plan")

    def close(self) -> None:
        """Frees the engine in its worker."""
        with contextlib.suppress(EngineFailure):
            self._call("release")

    def _as_sent(self, feeds: Tensors) -> Tensors:
        return {
            spec.name: as_bits(cast(feeds[spec.name], dtype_named(str(spec.dtype)))) for spec in self.summary.inputs
        }

    def _call(self, method: str, **arguments: Any) -> Any:
        with self._runner._translated():
            request = {"handle": self._handle, **arguments}
            return self._runner._ask(self._connection, self._worker, method, self._timeout, **request)[0]


def agent_options(options: BuildOptions, model: ir.Model) -> agent.Message:
    """Returns what the agent's builder is told beside the model's bytes."""
    from trtlab.graph import walk

    return {**asdict(options), "inputs": [spec.name for spec in walk.input_specs(model)]}


def as_bits(array: np.ndarray) -> np.ndarray:
    """Returns an array of a type that plain NumPy lacks as the integers that the agent takes for it."""
    return array.view(agent.BITS[array.dtype.name]) if array.dtype.name in agent.BITS else array


def _words(via: str) -> list[str]:
    """Splits a command into words. A path is taken whole, spaces and backslashes included."""
    if is_file(os.path.expanduser(via)):  # noqa: PTH111 - Path would drop the ./ that a program here needs
        return [os.path.expanduser(via)]  # noqa: PTH111
    if os.name == "nt":
        return [word.strip('"') for word in shlex.split(via, posix=False)]
    return shlex.split(via)


def _to_this_python() -> Connection:
    return Connection([sys.executable], {**os.environ, "PYTHONPATH": search_path(), "PYTHONSTARTUP": ""})


def _put(connection: Connection, path: Path, name: str) -> str:
    """Sends a file in parts, and returns its path at the other end."""
    with path.open("rb") as file:
        placed = connection.call("put", name=name, data=file.read(_PART_BYTES), append=False)
        while part := file.read(_PART_BYTES):
            connection.call("put", name=name, data=part, append=True)
    return str(placed)
