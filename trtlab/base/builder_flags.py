"""Builder settings that only a trtexec command gives."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace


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

    def plain(self) -> BuilderFlags:
        """Without all that asks for a narrow format, as a DLA does."""
        switches = {name: flag for name, flag in self.switches.items() if name not in ("FP16", "DIRECT_IO")}
        return BuilderFlags(switches, self.tactic_sources, self.previews)

    def keeping_in_fp32(self, layers: Iterable[str]) -> BuilderFlags:
        """Under weak typing only a constraint holds a layer to FP32: the builder may ignore a Cast."""
        kept = dict.fromkeys(layers, "fp32")
        return replace(
            self,
            precision_constraints="obey",
            layer_precisions=self.layer_precisions | kept,
            layer_output_types=self.layer_output_types | kept,
        )

    def precision_words(self) -> list[str]:
        """The trtexec flags that set the layers' precisions."""
        words = [f"--precisionConstraints={self.precision_constraints}"] if self.precision_constraints else []
        for flag, layers in (("layerPrecisions", self.layer_precisions), ("layerOutputTypes", self.layer_output_types)):
            if layers:
                words.append(f"--{flag}=" + ",".join(f"{name}:{value}" for name, value in layers.items()))
        return words
