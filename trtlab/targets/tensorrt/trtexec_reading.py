"""Fits a build's options to what the trtexec of one release makes of the user's command."""

from __future__ import annotations

from dataclasses import asdict, replace

import msgspec

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.numerics import Numerics
from trtlab.targets.runner import BuildOptions, Runner
from trtlab.targets.tensorrt import agent


def as_trtexec_reads(options: BuildOptions, runner: Runner) -> tuple[BuildOptions, list[str]]:
    """Returns the options as the runner's trtexec would build with them, and a remark on each surprise.

    The rules are the agent's, since a kit needs them on the device too.
    """
    release = () if runner.traits.is_rtx else runner.traits.release
    capability = runner.environment().get("compute capability", "")
    read, remarks = agent.as_trtexec_reads(asdict(options), release, capability)
    numerics = msgspec.convert(read["numerics"], Numerics)
    flags = msgspec.convert(read["flags"], BuilderFlags)
    return replace(options, numerics=numerics, flags=flags, workspace=read["workspace"]), remarks
