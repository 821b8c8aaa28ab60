"""A TensorRT that keeps the engines that were slow to build, and loads them when it is asked for them again."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trtlab.base import cache
from trtlab.base.files import file_digest, is_file
from trtlab.base.progress import say
from trtlab.result import EngineSummary
from trtlab.runners.contract import BuildOptions, EngineFailure
from trtlab.runners.tensorrt.client import AgentEngine, TensorRT
from trtlab.storage.plain_json import from_json, to_json

if TYPE_CHECKING:
    import onnx_ir as ir

# A quicker build takes little longer than moving its engine about.
_SLOW_SECONDS = 10.0


class CachingTensorRT(TensorRT):
    """A build that is to time its kernels anew, or to write a verbose log, is always made."""

    def build(self, model: ir.Model, options: BuildOptions) -> AgentEngine:
        """Raises EngineFailure."""
        if not (cache.folder() and options.reuses_timings and all(map(is_file, self._plugins))) or options.verbose:
            return super().build(model, options)
        key = self._key(model, options)
        if entry := cache.fetch(key):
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

    def _key(self, model: ir.Model, options: BuildOptions) -> str:
        from trtlab.formats.onnx_digest import content_digest

        plugins = [file_digest(Path(path)) for path in self._plugins]
        settings = asdict(replace(options, timeout=0))
        return cache.key_of(content_digest(model), settings, plugins, self._via, self.environment())
