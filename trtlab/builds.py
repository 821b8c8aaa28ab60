"""A subject's two engines: the one that the case asks for, and one in plain FP32 to check it with."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import replace

import onnx_ir as ir

from trtlab.background import in_background
from trtlab.runners.contract import BuildOptions, Engine, EngineFailure, Runner
from trtlab.subject import Subject

Built = Engine | EngineFailure
# Above this, two builds at once would cost more memory than the wait is worth.
_SIDE_BY_SIDE_WEIGHTS = 100_000_000


def ready(built: Built) -> Engine:
    if isinstance(built, EngineFailure):
        raise built
    return built


class Builds:
    def __init__(self, subject: Subject, runner: Runner) -> None:
        self._subject, self._runner = subject, runner
        self._futures: dict[str, Future[Built]] = {}

    def start(self) -> None:
        """Returns at once. The engines are built side by side where each has a worker of its own."""
        subject, runner = self._subject, self._runner
        narrow = subject.facts.has_products or subject.facts.precision != "fp32"
        wanted = runner.can_run and narrow and subject.case.tf32 and not subject.tolerance
        self._main()
        if wanted and subject.summary().parameters < _SIDE_BY_SIDE_WEIGHTS:
            self._strict()

    @property
    def main(self) -> Built:
        return self._main().result()

    @property
    def strict(self) -> Built:
        return self._strict().result()

    def forget(self) -> None:
        """Engines end with their workers. A failure is remembered, since meeting it again may take a deadline."""
        self._futures = {key: future for key, future in self._futures.items() if _failed_for_good(future)}

    def _main(self) -> Future[Built]:
        return self._started("main", self._subject.engine_graph, self._subject.options)

    def _strict(self) -> Future[Built]:
        return self._started("strict", self._subject.wide_graph, replace(self._subject.options, tf32=False))

    def _started(self, key: str, model: ir.Model, options: BuildOptions) -> Future[Built]:
        def build() -> Built:
            try:
                return self._runner.build(model, options)
            except EngineFailure as failure:
                return failure

        if key not in self._futures:
            self._futures[key] = in_background(build)
        return self._futures[key]


def _failed_for_good(future: Future[Built]) -> bool:
    built = future.result() if future.done() and not future.exception() else None
    return isinstance(built, EngineFailure) and built.kind != "unavailable"
