"""The Polygraphy and trtexec commands that show the same fault. A piece is anonymous, so its names are plain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtlab.diagnose.search.probe import Piece
from trtlab.feed.deployment import type_name
from trtlab.graph import walk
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
        """The Polygraphy command, which fails while the fault is there."""
        variables = {"POLYGRAPHY_USE_TENSORRT_RTX": "1"} if self.traits.is_rtx else {}
        comparison = f"--load-inputs inputs.json --load-outputs expected.json --atol {atol:.3g} --rtol 0"
        return self._line(variables, ["polygraphy run model.onnx --trt", comparison, *self._polygraphy_flags()])

    def trtexec(self) -> str:
        """The trtexec command, which writes the engine's outputs to output.json."""
        words = ["tensorrt_rtx" if self.traits.is_rtx else "trtexec", "--onnx=model.onnx --exportOutput=output.json"]
        # It takes a shape input's values from --shapes, and ignores a file for it.
        if files := [f"{name}:{name}.raw" for name in self.piece.feeds if name not in self.shape_inputs]:
            words.append(f"--loadInputs={','.join(files)}")
        return self._line({}, [*words, *self._trtexec_shapes(), *self._trtexec_flags(), *self._trtexec_formats()])

    def _line(self, variables: dict[str, str], words: list[str]) -> str:
        if self.traits.is_rtx and not self.piece.options.numerics.tf32:  # it has no flag that does this
            variables = {**variables, "NVIDIA_TF32_OVERRIDE": "0"}
        form = "$env:{}='{}';" if self.traits.on_windows else "{}={}"
        return " ".join([*(form.format(*entry) for entry in variables.items()), *words])

    def _precision_flags(self) -> Iterator[str]:
        """Both tools spell these alike."""
        numerics = self.piece.options.numerics
        if numerics.narrows_by_flag:
            yield f"--{numerics.format}"
        has_pairs = any("uantizeLinear" in node.op_type for node in self.piece.model.graph)
        if numerics.typing == "weak" and (has_pairs or numerics.int8):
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
        if flags.tactic_sources:
            yield " ".join(["--tactic-sources", *self._tactic_sources()])
        yield from (_POLYGRAPHY_SWITCHES[name] for name in flags.switches if name in _POLYGRAPHY_SWITCHES)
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
        if types:
            yield f"--tensor-dtypes {' '.join(types)} --tensor-formats {' '.join(layouts)}"

    def _tactic_sources(self) -> list[str]:
        """Polygraphy takes all that are on, where trtexec takes the changes from the release's default."""
        release = self.traits.release
        default = {
            "cublas": (8,) <= release < (10,),
            "cublas_lt": (8,) <= release < (9,),
            "cudnn": (8,) <= release < (10,),
            "edge_mask_convolutions": self.traits.is_rtx or release >= (8, 4),
            "jit_convolutions": self.traits.is_rtx or release >= (8, 5),
        }
        changes = self.piece.options.flags.tactic_sources
        default |= {entry[1:].lower().replace("cublaslt", "cublas_lt"): entry[0] == "+" for entry in changes}
        return [name for name, is_on in default.items() if is_on]

    def _trtexec_flags(self) -> Iterator[str]:
        options, flags, is_rtx = self.piece.options, self.piece.options.flags, self.traits.is_rtx
        if options.numerics.typing == "weak":
            yield from self._precision_flags()
            if flags.calibration:
                yield f"--calib={CACHE}"
            yield from (f'"{word}"' if "*" in word else word for word in flags.precision_words())
        elif not is_rtx:
            yield "--stronglyTyped"
        if not options.numerics.tf32 and not is_rtx:
            yield "--noTF32"
        if self._level is not None:
            yield f"--builderOptimizationLevel={self._level}"
        if options.workspace is not None:
            # Without its unit, trtexec 10.0 takes the size as bytes.
            has_pools = is_rtx or not (8,) <= self.traits.release < (8, 4)
            yield f"--memPoolSize=workspace:{options.workspace}M" if has_pools else f"--workspace={options.workspace}"
        devices = [f"{name}:{device}" for name, device in flags.layer_devices.items()]
        lists = {"tacticSources": flags.tactic_sources, "preview": flags.previews, "layerDeviceTypes": devices}
        yield from (f"--{name}={','.join(entries)}" for name, entries in lists.items() if entries)
        yield from flags.switches.values()
        if flags.dla_core is not None:
            yield f"--useDLACore={flags.dla_core}"
        flag = "staticPlugins" if is_rtx or self.traits.release >= (8, 6) else "plugins"
        yield from (f"--{flag}={path}" for path in self.plugins)

    def _trtexec_shapes(self) -> Iterator[str]:
        profile, feeds = self._profile(), self.piece.feeds
        used = {name: list(feeds[name].flat if name in self.shape_inputs else feeds[name].shape) for name in profile}
        ends = {f"{end}Shapes": {name: span[i] for name, span in profile.items()} for i, end in enumerate(_ENDS)}
        for flag, shapes in {**ends, "shapes": used}.items() if profile else ():
            yield f"--{flag}=" + ",".join(f"{name}:{'x'.join(map(str, dims))}" for name, dims in shapes.items())

    def _trtexec_formats(self) -> Iterator[str]:
        model, formats = self.piece.model, self.piece.options.flags.io_formats
        for side, specs in (("input", walk.input_specs(model)), ("output", walk.output_specs(model))):
            if any(spec.name in formats for spec in specs):
                yield f"--{side}IOFormats=" + ",".join(formats.get(s.name, f"{type_name(s)}:chw") for s in specs)

    @property
    def _level(self) -> int | None:
        return self.piece.options.optimization_level if self.traits.has_levels else None

    def _profile(self) -> Ranges:
        options, specs = self.piece.options, walk.input_specs(self.piece.model)
        dynamic = {spec.name: options.shapes[spec.name] for spec in specs if spec.is_dynamic}
        return dynamic | {name: options.values[name] for name in self.shape_inputs}
