"""Builder settings that only a trtexec command gives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from trtlab.base.tensors import Spec

T = TypeVar("T")


@dataclass(frozen=True)
class Wording:
    """The words of a trtexec command whose meaning depends on the release that reads them."""

    # The release of TensorRT, where a log names it.
    release: tuple[int, ...] = ()
    # Whether it has --best.
    best: bool = False
    # The workspace's size where it has a unit, as in 2G, and the MiB that the user means by it.
    workspace: str = ""
    workspace_meant: int = 0


@dataclass(frozen=True)
class BuilderFlags:
    """Values are in trtexec's spelling. Layers go by name, in which one * stands for any text."""

    # Members of TensorRT's BuilderFlag, each with the trtexec flag that asks for it.
    switches: dict[str, str] = field(default_factory=dict)
    # As in -CUDNN and +fasterDynamicShapes0805.
    tactic_sources: tuple[str, ...] = ()
    previews: tuple[str, ...] = ()
    # obey or prefer
    precision_constraints: str | None = None
    layer_precisions: dict[str, str] = field(default_factory=dict)
    layer_output_types: dict[str, str] = field(default_factory=dict)
    layer_devices: dict[str, str] = field(default_factory=dict)
    # By tensor, as in fp16:chw4.
    io_formats: dict[str, str] = field(default_factory=dict)
    dla_core: int | None = None
    # The text of the calibration cache.
    calibration: str = field(default="", repr=False)
    wording: Wording = Wording()

    def plain(self) -> BuilderFlags:
        """Returns a copy without the flags that ask for a narrow format, which include the DLA's."""
        switches = {name: flag for name, flag in self.switches.items() if name not in ("FP16", "DIRECT_IO")}
        return BuilderFlags(switches, self.tactic_sources, self.previews, wording=replace(self.wording, best=False))

    def keeping_in_fp32(self, layers: Iterable[str]) -> BuilderFlags:
        """Returns a copy that constrains `layers` to FP32. Under weak typing the builder may ignore a Cast."""
        kept = dict.fromkeys(layers, "fp32")
        return replace(
            self,
            precision_constraints="obey",
            layer_precisions=self.layer_precisions | kept,
            layer_output_types=self.layer_output_types | kept,
        )

    def precision_words(self) -> list[str]:
        """Returns the trtexec flags that set the layers' precisions."""
        words = []
        if self.precision_constraints:
            words.append(f"--precisionConstraints={self.precision_constraints}")
        for flag, layers in (("layerPrecisions", self.layer_precisions), ("layerOutputTypes", self.layer_output_types)):
            if layers:
                words.append(f"--{flag}=" + ",".join(f"{name}:{value}" for name, value in layers.items()))
        return words


def by_input(given: Mapping[str, T], inputs: Sequence[Spec]) -> dict[str, T]:
    """Returns `given` with each pattern, such as `*` or `past.*.key`, replaced by the inputs that it matches.

    As in trtexec, a pattern passes over inputs of a fixed shape, and gives way to an input's own name and to a later
    pattern. One that matches no input stays, for the caller to refuse.
    """
    names = [spec.name for spec in inputs]
    fixed = {spec.name for spec in inputs if spec.shape is not None and not spec.is_dynamic}
    matched: dict[str, T] = {}
    named: dict[str, T] = {}
    for key, value in given.items():
        head, star, tail = key.partition("*")
        fitting = [name for name in names if name.startswith(head) and name[len(head) :].endswith(tail)]
        if star and fitting and key not in names:
            matched |= {name: value for name in fitting if name not in fixed}
        else:
            named[key] = value
    return matched | named
