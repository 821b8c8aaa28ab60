"""A TensorRT that keeps what was slow to make for a later run: the engines, or TensorRT-RTX's compiled kernels."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trtlab.base import cache
from trtlab.base.files import file_digest, is_file
from trtlab.base.progress import say
from trtlab.result import EngineSummary
from trtlab.storage.plain_json import from_json, to_json
from trtlab.targets.runner import BuildOptions, EngineFailure
from trtlab.targets.tensorrt.client import AgentEngine, TensorRT

if TYPE_CHECKING:
    import onnx_ir as ir

# A quicker build takes little longer than moving its engine about.
_SLOW_SECONDS = 10.0
_SLOW_COMPILING_SECONDS = 3.0


class CachingTensorRT(TensorRT):
    """A TensorRT with a cache on disk. A build that is to time its kernels anew, or to log, does not use that."""

    def build(self, model: ir.Model, options: BuildOptions) -> AgentEngine:
        """Returns an engine, with the cache's help where it applies. Raises EngineFailure."""
        if not (cache.folder() and options.reuses_timings and all(map(is_file, self._plugins))) or options.verbose:
            return super().build(model, options)
        if self.traits.is_rtx:
            return self._with_kept_kernels(model, options)
        return self._kept_or_built(model, options)

    def _with_kept_kernels(self, model: ir.Model, options: BuildOptions) -> AgentEngine:
        """Builds on TensorRT-RTX, which is slow only to compile kernels. It checks which cached ones fit."""
        nodes = [(node.op_type, [value.shape for value in node.outputs]) for node in model.graph]
        key = self._key(nodes, options)
        started = time.monotonic()
        entry = cache.fetch(key)
        if entry:
            self._tell(options, "offer_kernels", kernels=entry["kernels"].tobytes())
        engine = super().build(model, options)
        if not entry and time.monotonic() - started >= _SLOW_COMPILING_SECONDS and self.can_run:
            cache.keep(key, {"kernels": cache.as_array(self._tell(options, "kernels"))})
        return engine

    def _kept_or_built(self, model: ir.Model, options: BuildOptions) -> AgentEngine:
        """Returns the cached engine if it loads. Otherwise builds one, and keeps it if that was slow."""
        from trtlab.formats.onnx_digest import cache_key_parts

        key = self._key(cache_key_parts(model), options)
        entry = cache.fetch(key)
        if entry:
            with suppress(EngineFailure):
                engine = self._load(entry["plan"].tobytes(), options, self._worker_for(options), new_process=False)
                summary, engine.log = json.loads(entry["about"].tobytes())
                engine.summary = from_json(EngineSummary, summary)
                say("the engine is in the cache")
                return engine
        engine = super().build(model, options)
        if engine.summary.seconds >= _SLOW_SECONDS and self.can_run:
            about = json.dumps([to_json(engine.summary), engine.log]).encode()
            cache.keep(key, {"plan": cache.as_array(engine.plan()), "about": cache.as_array(about)})
        return engine

    def _tell(self, options: BuildOptions, method: str, **arguments: bytes) -> bytes:
        with self._translated():
            return self._ask(self._connected(), self._worker_for(options), method, options.timeout, **arguments)[0]

    def _key(self, graph: object, options: BuildOptions) -> str:
        plugins = [file_digest(Path(path)) for path in self._plugins]
        settings = asdict(replace(options, timeout=0))
        return cache.key_of(graph, settings, plugins, self._via, self.environment())
