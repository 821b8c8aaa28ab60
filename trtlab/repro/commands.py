"""The Polygraphy and trtexec commands that show the same fault. A piece is anonymous, so its names are plain."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trtlab.base.number_formats import INT8
from trtlab.diagnose.search.probe import Piece
from trtlab.feed.deployment import type_name
from trtlab.graph import quantizers, walk
from trtlab.targets.runner import Ranges, Traits

CACHE = "calibration.cache"
_ENDS = ("min", "opt", "max")
_POLYGRAPHY_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}
_POLYGRAPHY_SWITCHES = {
    "GPU_FALLBACK": "--allow-gpu-fallback",
    "DIRECT_IO": "--direct-io",
    "REFIT": "--refittable",
    "SPARSE_WEIGHTS": "--sparse-weights",
    "FP16": "--fp16",
}


@dataclass(frozen=True)
class Commands:
    """Spells a piece's build settings for the release that `traits` describes, in the shell of its system."""

    piece: Piece
    traits: Traits
    # The inputs that the engine takes as shapes, and the plugins' paths within the reproducer's folder.
    shape_inputs: Sequence[str]
    plugins: Sequence[str]

    def polygraphy(self, atol: float) -> str:
        """Returns the Polygraphy command, which fails while the fault is there."""
        variables = {"POLYGRAPHY_USE_TENSORRT_RTX": "1"} if self.traits.is_rtx else {}
        comparison = f"--load-inputs inputs.json --load-outputs expected.json --atol {atol:.3g} --rtol 0"
        return self._line(variables, ["polygraphy run model.onnx --trt", comparison, *self._polygraphy_flags()])

    def trtexec(self) -> str | None:
        """Returns the trtexec command, which writes the engine's outputs to output.json.

        It is None where this release's trtexec has no flag for a setting that the engine was built with.
        """
        flags = self.piece.options.flags
        if (flags.layer_precisions or flags.layer_output_types) and not self.traits.trtexec_sets_layers:
            return None
        if flags.layer_devices and self._is_before(8, 6):
            return None
        words = ["tensorrt_rtx" if self.traits.is_rtx else "trtexec", "--onnx=model.onnx --exportOutput=output.json"]
        # It takes a shape input's values from --shapes, and ignores a file for it.
        files = [f"{name}:{name}.raw" for name in self.piece.feeds if name not in self.shape_inputs]
        if files:
            words.append(f"--loadInputs={','.join(files)}")
        return self._line({}, [*words, *self._trtexec_shapes(), *self._trtexec_flags(), *self._trtexec_formats()])

    def _line(self, variables: dict[str, str], words: list[str]) -> str:
        if self.traits.is_rtx and not self.piece.options.numerics.tf32:  # it has no flag that does this
            variables = {**variables, "NVIDIA_TF32_OVERRIDE": "0"}
        form = "$env:{}='{}';" if self.traits.on_windows else "{}={}"
        return " ".join([*(form.format(*entry) for entry in variables.items()), *words])

    def _precision_flags(self) -> Iterator[str]:
        """Yields the flags for weak typing, which both tools spell alike."""
        numerics = self.piece.options.numerics
        if numerics.narrows_by_flag:
            yield f"--{numerics.format}"
        if numerics.int8 or INT8 in quantizers.formats_in(self.piece.model):  # FP8 and INT4 need no flag
            yield "--int8"

    def _polygraphy_flags(self) -> Iterator[str]:
        options, flags, profile = self.piece.options, self.piece.options.flags, self._profile()
        if options.numerics.typing == "strong":
            yield "--strongly-typed"
        else:
            yield from self._precision_flags()
        if flags.calibration and options.numerics.typing == "weak":
            yield f"--calibration-cache {CACHE}"
        if options.numerics.tf32 and not self.traits.is_rtx:
            yield "--tf32"
        for index, end in enumerate(_ENDS if profile else ()):
            shapes = (f'"{name}:[{",".join(map(str, span[index]))}]"' for name, span in profile.items())
            yield f"--trt-{end}-shapes {' '.join(shapes)}"
        if self._level is not None:
            yield f"--builder-optimization-level {self._level}"
        if options.workspace is not None:
            yield f"--pool-limit workspace:{options.workspace}M"
        if self._tactic_changes():
            yield " ".join(["--tactic-sources", *self._tactic_sources()])
        yield from (_POLYGRAPHY_SWITCHES[name] for name in self._switches() if name in _POLYGRAPHY_SWITCHES)
        if flags.precision_constraints and options.numerics.typing == "weak":
            yield f"--precision-constraints {flags.precision_constraints}"
            named = {name: kind for name, kind in flags.layer_precisions.items() if name != "*"}
            if named:
                yield "--layer-precisions " + " ".join(f"{n}:{_POLYGRAPHY_TYPES[kind]}" for n, kind in named.items())
        yield from self._polygraphy_formats()
        if flags.dla_core is not None:
            yield "--use-dla"
        if self.plugins:
            yield "--plugins " + " ".join(self.plugins)

    def _polygraphy_formats(self) -> Iterator[str]:
        types, layouts = [], []
        for name, entry in self.piece.options.flags.io_formats.items():
            kind, formats = entry.split(":")
            types.append(f"{name}:{_POLYGRAPHY_TYPES.get(kind, kind)}")
            spelled = ",".join("linear" if item == "chw" else item for item in formats.split("+"))
            layouts.append(f'"{name}:[{spelled}]"')
        if types and self.piece.options.numerics.typing == "weak":
            yield f"--tensor-dtypes {' '.join(types)}"
        if layouts:
            yield f"--tensor-formats {' '.join(layouts)}"

    def _tactic_sources(self) -> list[str]:
        """Returns all sources that are on, as Polygraphy takes them. trtexec takes the changes from the default."""
        release = self.traits.release
        default = {
            "cublas": (8,) <= release < (10,),
            "cublas_lt": (8,) <= release < (9,),
            "cudnn": (8,) <= release < (10,),
            "edge_mask_convolutions": self.traits.is_rtx or release >= (8, 4),
            "jit_convolutions": self.traits.is_rtx or release >= (8, 5),
        }
        changes = {_source_name(entry): entry[0] == "+" for entry in self._tactic_changes()}
        return [name for name, is_on in (default | changes).items() if is_on]

    def _tactic_changes(self) -> list[str]:
        """Returns the user's changes to the tactic sources that this release has."""
        lacking = set()
        if self.traits.is_rtx or self.traits.release >= (11,):
            lacking |= {"cublas", "cublas_lt", "cudnn"}
        if self._is_before(8, 5):
            lacking.add("jit_convolutions")
        if self._is_before(8, 4):
            lacking.add("edge_mask_convolutions")
        return [entry for entry in self.piece.options.flags.tactic_sources if _source_name(entry) not in lacking]

    def _trtexec_flags(self) -> Iterator[str]:
        options, flags, is_rtx = self.piece.options, self.piece.options.flags, self.traits.is_rtx
        if options.numerics.typing == "weak":
            yield from self._precision_flags()
            if flags.calibration:
                yield f"--calib={CACHE}"
            yield from map(_quoted, flags.precision_words())
        elif not is_rtx and self.traits.release < (11,):
            yield "--stronglyTyped"
        if not options.numerics.tf32 and not is_rtx:
            yield "--noTF32"
        if self._level is not None:
            yield f"--builderOptimizationLevel={self._level}"
        if options.workspace is not None:
            yield self._trtexec_workspace(options.workspace)
        devices = [f"{name}:{device}" for name, device in flags.layer_devices.items()]
        previews = [] if self._is_before(8, 5) else flags.previews
        lists = {"tacticSources": self._tactic_changes(), "preview": previews, "layerDeviceTypes": devices}
        yield from (_quoted(f"--{name}={','.join(entries)}") for name, entries in lists.items() if entries)
        yield from (flags.switches[name] for name in self._switches())
        if flags.dla_core is not None:
            yield f"--useDLACore={flags.dla_core}"
        flag = "plugins" if self._is_before(8, 6) else "staticPlugins"
        yield from (f"--{flag}={path}" for path in self.plugins)

    def _trtexec_workspace(self, mebibytes: float) -> str:
        if self._is_before(8, 4):
            return f"--workspace={math.ceil(mebibytes)}"
        # Every release takes a bare number as MiB, and they differ over units.
        return f"--memPoolSize=workspace:{mebibytes}"

    def _switches(self) -> list[str]:
        """Returns the user's switches that this release has, and that go with the engine's typing."""
        lacking = set()
        if self.piece.options.numerics.typing == "strong":
            lacking.add("FP16")
        if self._is_before(8, 5) or not self._is_before(10):
            lacking.add("ENABLE_TACTIC_HEURISTIC")
        return [name for name in self.piece.options.flags.switches if name not in lacking]

    def _is_before(self, *release: int) -> bool:
        """Returns whether this is TensorRT, and not TensorRT-RTX, of a release before the given one."""
        return not self.traits.is_rtx and () < self.traits.release < release

    def _trtexec_shapes(self) -> Iterator[str]:
        profile, feeds = self._profile(), self.piece.feeds
        if not profile:
            return
        for index, end in enumerate(_ENDS):
            yield f"--{end}Shapes=" + ",".join(_trtexec_shape(name, span[index]) for name, span in profile.items())
        used = {name: feeds[name].flat if name in self.shape_inputs else feeds[name].shape for name in profile}
        yield "--shapes=" + ",".join(_trtexec_shape(name, sizes) for name, sizes in used.items())

    def _trtexec_formats(self) -> Iterator[str]:
        model, formats = self.piece.model, self.piece.options.flags.io_formats
        for side, specs in (("input", walk.input_specs(model)), ("output", walk.output_specs(model))):
            if not any(spec.name in formats for spec in specs):
                continue
            entries = [formats.get(spec.name, f"{type_name(spec)}:chw") for spec in specs]
            if self.traits.release >= (11,):  # the graph alone gives the types
                entries = [entry.partition(":")[2] for entry in entries]
            yield f"--{side}IOFormats=" + ",".join(entries)

    @property
    def _level(self) -> int | None:
        return self.piece.options.optimization_level if self.traits.has_levels else None

    def _profile(self) -> Ranges:
        options, specs = self.piece.options, walk.input_specs(self.piece.model)
        dynamic = {spec.name: options.shapes[spec.name] for spec in specs if spec.is_dynamic}
        return dynamic | {name: options.values[name] for name in self.shape_inputs}


def _trtexec_shape(name: str, sizes: Iterable[int]) -> str:
    return f"{name}:{'x'.join(map(str, sizes))}"


def _quoted(word: str) -> str:
    return f'"{word}"' if "*" in word else word


def _source_name(entry: str) -> str:
    """Returns Polygraphy's name for the tactic source in one of trtexec's entries, such as -CUBLASLT."""
    return entry[1:].lower().replace("cublaslt", "cublas_lt")
