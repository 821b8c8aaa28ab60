"""The one description of a case, behind flags, YAML, notebook parameters and Python."""

from __future__ import annotations

import difflib
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from trtlab.base import parsers as parse
from trtlab.base.files import check_exists, is_file
from trtlab.base.filters import FILTERS
from trtlab.base.numerics import Typing
from trtlab.base.parsers import Source
from trtlab.base.tensors import Shapes
from trtlab.errors import InputError

# Flags that are given once for each value have a singular name.
SINGULAR = {"inputs": "input", "plugins": "plugin", "model_args": "model_arg"}


def _setting(parser: Callable[[Any], Any], about: str, default: Any = None, many: bool = False) -> Any:
    """Returns a field of Case with its parser and its help. With `many`, its flag may be given several times."""
    metadata = {"parse": parser, "about": about, "many": many}
    return field(default_factory=lambda: default.copy() if isinstance(default, dict) else default, metadata=metadata)


def _model(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return str(value)
    if not hasattr(value, "state_dict"):
        raise ValueError("give an .onnx, .pt2 or TorchScript file, file.py:factory, or an nn.Module")
    return value


@dataclass(frozen=True)
class Case:
    """One thing to investigate: a model, its inputs and the settings. Make one with `Case.of`, which validates."""

    model: Any = _setting(_model, ".onnx, .pt2, TorchScript or file.py:factory")
    inputs: tuple[Source, ...] = _setting(parse.sources, "[NAME=]FILE or folder of samples; random if absent", (), True)
    observed: tuple[Source, ...] = _setting(parse.sources, "[NAME=]FILE with outputs from your deployment", (), True)
    engine: str | None = _setting(parse.text, "your saved engine, to compare with a fresh build")
    precision: str | None = _setting(
        parse.choice("fp32", "fp16", "bf16", "int8", "fp8"), "fp32, fp16, bf16, int8 or fp8; default: the model's"
    )
    fix: bool = _setting(parse.boolean, "search for a verified workaround", False)
    target: str | None = _setting(parse.target, "what a fix must reach: iou=0.99, top1=1, map=0.37, max-error=0.01")
    name: str | None = _setting(parse.text, "the report's title")
    private: bool = _setting(parse.boolean, "keep your data and names out of the page and the reproducer", False)

    model_args: dict[str, Any] = _setting(parse.arguments, "NAME=VALUE for the factory", {}, True)
    weights: str | None = _setting(parse.text, "a state dict for the factory's module")
    exporter: str = _setting(parse.choice("auto", "dynamo", "legacy"), "dynamo, legacy, or auto to try both", "auto")
    exporter_optimizer: bool = _setting(parse.boolean, "let the exporter optimise the graph", True)
    opset: int | None = _setting(parse.number(7, 99, whole=True), "ONNX opset to export")
    dynamic_axes: dict[str, tuple[int, ...]] = _setting(parse.axes, "NAME:AXIS,AXIS to export as dynamic", {}, True)

    tf32: bool = _setting(parse.boolean, "let TensorRT use TF32, as it does by default", True)
    workspace: int | None = _setting(parse.number(1, 2**30, whole=True), "builder workspace in MiB")
    optimization_level: int | None = _setting(parse.number(0, 5, whole=True), "builder optimisation level, 0 to 5")
    min_shapes: Shapes = _setting(parse.shapes, "smallest shapes of the profile, as in image:1x3x64x64", {})
    opt_shapes: Shapes = _setting(parse.shapes, "shapes that the engine is tuned for", {})
    max_shapes: Shapes = _setting(parse.shapes, "largest shapes of the profile", {})
    plugins: tuple[str, ...] = _setting(parse.paths, "a plugin library to load", (), True)
    allow_host_code: bool = _setting(parse.boolean, "let your engine file run the host code it holds", False)
    library: str | None = _setting(
        parse.choice("tensorrt", "tensorrt_rtx"), "tensorrt or tensorrt_rtx, if you have both"
    )
    gpu_memory: str | None = _setting(
        parse.choice("pycuda", "driver", "torch"), "pycuda, driver or torch; default: pycuda if it is installed"
    )

    shapes: Shapes = _setting(
        parse.shapes, "shapes for raw, image or random inputs where the model leaves them open", {}
    )
    image_scale: float | None = _setting(
        parse.number(1e-9), "divide 0-255 pixels by this; default 255 for float inputs"
    )
    image_mean: tuple[float, ...] = _setting(parse.numbers, "then subtract this, as in 0.485,0.456,0.406", ())
    image_std: tuple[float, ...] = _setting(parse.numbers, "then divide by this", ())
    image_order: str = _setting(parse.choice("rgb", "bgr"), "the channel order that the model expects", "rgb")
    seed: int = _setting(parse.number(0, 2**32 - 1, whole=True), "seed of random inputs", 0)

    task: str | None = _setting(
        parse.choice("mask", "boxes", "keypoints", "scores", "tensor"),
        "mask, boxes, keypoints, scores or tensor; default: by shape",
    )
    atol: float | None = _setting(parse.number(0), "judge by this absolute tolerance in place of the band")
    rtol: float | None = _setting(parse.number(0), "judge by this relative tolerance in place of the band")
    budget: int = _setting(parse.number(1, whole=True), "most engine builds for the search, and again for the fix", 80)
    timeout: float = _setting(parse.number(0.1, 1e6), "seconds until a build, a run or your code counts as hung", 600.0)

    via: tuple[str, ...] = _setting(parse.commands, "a command that starts the Python that has TensorRT", (), True)
    trtexec: str | None = _setting(parse.command_line, "your trtexec flags, whole command or log file")
    typing: Typing | None = _setting(
        parse.choice("weak", "strong"), "weak or strong; default: strong where there is a choice"
    )
    time_limit: float | None = _setting(parse.number(0, 1e6), "seconds for everything after the verdict")
    deployed: str | None = _setting(parse.text, "the .onnx file that TensorRT really got; the model is its source")
    calibration: str | None = _setting(parse.text, "your INT8 calibration cache, or samples; default: the inputs")

    labels: Source | None = _setting(parse.labels, "ground truth: PNG masks, COCO JSON, YOLO text, a CSV or folders")
    metric: parse.Function | None = _setting(parse.metric, f"{', '.join(parse.METRICS)} or file.py:name")
    threshold: float | None = _setting(parse.number(-1e9, 1e9), "the score at which a box, pixel or class counts")
    class_names: str | tuple[str, ...] | None = _setting(parse.class_names, "a file of them, or names with commas")
    outputs: tuple[str, ...] = _setting(parse.names, "the outputs that matter, with commas; default: all", ())
    postprocess: parse.Function | None = _setting(
        parse.function, "file.py:name, from outputs to masks, boxes or scores"
    )

    preprocess: parse.Function | None = _setting(parse.function, "file.py:name, from a sample's path to its inputs")
    suspect: parse.Function | None = _setting(parse.function, "file.py:name, your guess at what the deployment feeds")
    image_fit: str | None = _setting(
        parse.choice("stretch", "letterbox", "letterbox-corner", "crop"), "stretch, letterbox, letterbox-corner or crop"
    )
    image_pad: tuple[float, ...] = _setting(parse.numbers, "a letterbox's colour, 0 to 255; default 114", ())
    image_crop: float | None = _setting(parse.number(0.1, 1), "the share of the shorter side that a crop keeps")
    image_resize: str | None = _setting(
        parse.choice(*FILTERS), "the filter, such as pillow-bilinear or opencv-area; default torch-antialias"
    )
    image_multiple: int | None = _setting(parse.number(1, 4096, whole=True), "make open sides multiples of this")

    forecast: bool = _setting(parse.boolean, "judge an engine that is emulated on the CPU, with no TensorRT", False)

    # Not a setting: the names of those that the user gave, since a value may be given at its default.
    stated: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def of(cls, values: Mapping[str, Any], base: Path | None = None) -> Case:
        """Returns the case with those settings, of which None means "not given". Raises InputError.

        Relative paths start at `base`.
        """
        parsed = parse_settings(values)
        if "model" not in parsed:
            raise InputError("No model was given. Name an .onnx, .pt2 or TorchScript file, or file.py:factory.")
        case = cls().with_settings(parsed).relative_to(base or Path())
        case._check()
        return case

    @property
    def model_file(self) -> Path | None:
        """The model's file, or None for a module in memory."""
        if not isinstance(self.model, str):
            return None
        return Path(self.model.rpartition(":")[0] if self.factory else self.model)

    @property
    def factory(self) -> str | None:
        """The function's name if the model is `file.py:factory`, and otherwise None."""
        if not isinstance(self.model, str):
            return None
        file, _, name = self.model.rpartition(":")
        return name if file.lower().endswith(".py") else None

    @property
    def is_onnx(self) -> bool:
        """Whether the model needs no export."""
        return self.model_file is not None and self.model_file.suffix.lower() == ".onnx"

    @property
    def title(self) -> str:
        """What the report is called."""
        return self.name or (self.model_file.name if self.model_file else type(self.model).__name__)

    def files(self) -> list[Path]:
        """Returns every file and folder that the case names."""
        named = [self.model_file, self.engine, self.weights, self.deployed, self.calibration, *self.plugins]
        named += [source.value for source in self.inputs + self.observed if isinstance(source.value, str)]
        named += [parse.function_file(self.preprocess), parse.function_file(self.suspect)]
        if self.trtexec and is_file(self.trtexec):
            named.append(self.trtexec)
        read = (self.labels and self.labels.value, self.class_names)
        named += [item for item in read if isinstance(item, str)]
        named += [parse.function_file(self.metric), parse.function_file(self.postprocess)]
        return [Path(path) for path in named if path]

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings that are set, as plain data that `of` reads back."""
        return {name: _plain(item, getattr(self, name)) for name, item in SETTINGS.items() if self.is_set(name)}

    def with_settings(self, parsed: Mapping[str, Any]) -> Case:
        """Returns the case with more settings from the user, as `parse_settings` gives them."""
        return replace(self, **parsed, stated=self.stated.union(parsed))

    def is_set(self, name: str) -> bool:
        """Returns whether the setting was given, even at its default, or has been changed since."""
        return name in self.stated or self._differs_from_default(name)

    def _differs_from_default(self, name: str) -> bool:
        return getattr(self, name) != getattr(Case(), name)

    def relative_to(self, base: Path, home: Path | None = None) -> Case:
        """Returns the same case with its relative paths starting at `base`.

        `via` and `trtexec` may be files or text, so they are looked for in `home`, which is `base` by default.
        """

        def anchor(path: Any) -> Any:
            return str(base / Path(path).expanduser()) if isinstance(path, str) else path

        def anchor_if_file(text: Any) -> Any:
            return str(base / text) if text and base != Path() and is_file(str((home or base) / text)) else text

        def anchor_command(command: str) -> str:
            program, _, arguments = command.partition(" ")
            if Path(program).name == program or anchor_if_file(program) == program:  # a bare name is found on PATH
                return anchor_if_file(command) if Path(command).name != command else command
            return f"{shlex.quote(anchor_if_file(program))} {arguments}" if arguments else anchor_if_file(program)

        return replace(
            self,
            via=tuple(map(anchor_command, self.via)),
            trtexec=anchor_if_file(self.trtexec),
            model=anchor(self.model),
            engine=anchor(self.engine),
            preprocess=anchor(self.preprocess),
            suspect=anchor(self.suspect),
            weights=anchor(self.weights),
            deployed=anchor(self.deployed),
            calibration=anchor(self.calibration),
            plugins=tuple(str(Path(anchor(path)).absolute()) for path in self.plugins),
            inputs=tuple(Source(source.name, anchor(source.value)) for source in self.inputs),
            observed=tuple(Source(source.name, anchor(source.value)) for source in self.observed),
            labels=self.labels and Source(None, anchor(self.labels.value)),
            metric=anchor(self.metric) if parse.function_file(self.metric) else self.metric,
            class_names=anchor(self.class_names),
            postprocess=anchor(self.postprocess),
        )

    def _check(self) -> None:
        """Raises InputError for a missing file, and for settings that do not go together."""
        for path in self.files():
            check_exists(path)
        if self.model_file and self.model_file.suffix.lower() == ".py" and not self.factory:
            raise InputError(
                f"{self.model} names no function. Write {self.model}:build, where build returns the module."
            )
        if isinstance(self.model, type):
            raise InputError(f"{self.model.__name__} is a class. Give an instance: {self.model.__name__}().eval().")
        if self.model_file and self.model_file.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{self.model} is a file of cases. Run it with `trtlab batch`.")
        real = [name for name in ("observed", "engine", "via") if getattr(self, name)]
        if self.forecast and real:
            raise InputError(f"A forecast runs no real engine, so {real[0]} would not be used. Use `trtlab run`.")
        if self.labels and not self.inputs:
            raise InputError("labels are for your samples, and none was given. Add --input FOLDER.")
        if self.model_args and not self.factory:
            raise InputError("model_args are for a file.py:factory model. Remove them, or name a factory.")
        for name in ("weights", "opset", "dynamic_axes"):
            if self.is_onnx and getattr(self, name):
                raise InputError(f"{name} applies to export, and {self.model} is already ONNX. Remove {name}.")
        if (self.preprocess or self.suspect) and not self.inputs:
            raise InputError("preprocess and suspect take a sample's path, and none was given. Add --input FILE.")
        if self.suspect and not self.observed:
            raise InputError("suspect is held against your deployment's outputs, and none were given. Add --observed.")
        unused = [name for name in SETTINGS if name.startswith("image_") and self._differs_from_default(name)]
        if self.preprocess and unused:
            raise InputError(f"preprocess makes the whole input, so {unused[0]} would not be used. Remove one of them.")
        if 0 in self.image_std:
            raise InputError("image_std holds a zero, which pixels cannot be divided by. Correct it.")


# The fields that are settings, by name.
SETTINGS = {item.name: item for item in fields(Case) if item.metadata}


def parse_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each value that is given, by its setting's name and as a case holds it. Raises InputError."""
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name = setting_name(key)
        if value is None or (isinstance(value, str | list | tuple | dict) and not value):
            continue
        try:
            parsed[name] = SETTINGS[name].metadata["parse"](value)
        except ValueError as error:
            raise InputError(f"{name} cannot be {repr(value)[:80]}: {error}.") from None
    return parsed


def setting_name(key: Any) -> str:
    """Returns the setting that a flag, YAML key or parameter stands for. Raises InputError if there is none."""
    name = str(key).strip().lstrip("-").replace("-", "_")
    name = {singular: plural for plural, singular in SINGULAR.items()}.get(name, name)
    known = list(SETTINGS)
    if name not in known:
        close = difflib.get_close_matches(name.lower(), known, 1)
        advice = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
        raise InputError(f"There is no setting named {key}. {advice}")
    return name


def _plain(item: Field[Any], value: Any) -> Any:
    """Returns a setting's value as plain data, or a placeholder for what is only in memory."""
    if item.name == "model":
        return value if isinstance(value, str) else f"({type(value).__name__} in memory)"
    if callable(value):
        return "(a function in memory)"
    if item.metadata["parse"] is parse.shapes:
        return parse.shapes_text(value)
    if item.metadata["parse"] is parse.axes:
        return {name: list(dims) for name, dims in value.items()}
    if isinstance(value, tuple):
        return [str(entry) if isinstance(entry, Source) else entry for entry in value]
    return str(value) if isinstance(value, Source) else value
