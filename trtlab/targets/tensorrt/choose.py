"""Which TensorRTs a case is examined on."""

from __future__ import annotations

from trtlab.feed.deployment import Deployment
from trtlab.targets.runner import Runner
from trtlab.targets.tensorrt.caching import CachingTensorRT
from trtlab.targets.tensorrt.recording import Recording


def runners_for(deployment: Deployment) -> list[Runner]:
    """Returns a runner for each kit's result and each `via` or, with neither, this Python's. None is started yet."""
    case = deployment.case
    runners: list[Runner] = [Recording(kit) for kit in deployment.kits]
    commands: list[str | None] = list(case.via) if case.via or runners else [None]
    for via in commands:
        runners.append(CachingTensorRT(case.library, case.gpu_memory, case.plugins, case.allow_host_code, via))
    return runners
