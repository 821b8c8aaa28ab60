"""How the user builds their engine: the case, completed from their trtexec command or from a kit's result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.environment import describe_environment
from trtlab.base.files import is_file
from trtlab.base.tensors import Spec
from trtlab.case import Case, parse_settings
from trtlab.errors import InputError
from trtlab.feed.trtexec_run import RANDOM_INPUTS, TrtexecRun
from trtlab.formats.kit_result import KitResult, is_kit_result, read_kit_result
from trtlab.formats.trtexec_flags import Command, read_command
from trtlab.result import Note

# What a kit's result may set. None of them names a file or a command.
KIT_SETTINGS = (
    *("precision", "typing", "tf32", "workspace", "optimization_level", "min_shapes", "opt_shapes", "max_shapes"),
    *("exporter", "exporter_optimizer", "opset", "dynamic_axes"),
    *("shapes", "seed", "image_scale", "image_mean", "image_std", "image_order"),
    *("image_fit", "image_pad", "image_crop", "image_resize", "image_multiple"),
)
_TYPE_NAMES = {"float32": "fp32", "float64": "fp32", "float16": "fp16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class Deployment:
    """`case` has the command's settings wherever the user gave none, and no kit's result among its `observed`."""

    case: Case
    command: Command = Command()
    kits: tuple[KitResult, ...] = ()
    notes: tuple[Note, ...] = ()
    run: TrtexecRun = field(default_factory=TrtexecRun)

    @classmethod
    def of(cls, case: Case) -> Deployment:
        """Raises InputError for a command or a kit's result that cannot be read."""
        paths = [source.value for source in case.observed if isinstance(source.value, str)]
        kits = {path: read_kit_result(Path(path)) for path in paths if is_file(path) and is_kit_result(Path(path))}
        others = tuple(item for item in case.observed if not (isinstance(item.value, str) and item.value in kits))
        run = TrtexecRun.of(replace(case, observed=others))
        if run.command and (case.trtexec or not kits):
            command = run.command
        elif case.trtexec:
            command = read_command(case.trtexec)
        else:
            command = _command_of(next(iter(kits.values()))) if kits else Command()
        blank, wanted = Case(), command.settings
        free = {name: value for name, value in wanted.items() if getattr(case, name) == getattr(blank, name)}
        free["plugins"] = (*case.plugins, *map(_plugin_path, wanted.get("plugins", ())))
        overruled = [name for name, value in wanted.items() if name not in free and getattr(case, name) != value]
        overruled = [name for name in overruled if getattr(case, name) != "int8"]  # which comes on top of FP16
        notes = [Note(f"Your setting of {name} takes the place of the trtexec command's.") for name in overruled]
        others = tuple(item for item in others if not (isinstance(item.value, str) and item.value in run.bare_logs))
        settled = replace(case, observed=() if run.is_random else others, **free)
        return cls(settled, command, tuple(kits.values()), (*notes, *run.notes), run)

    @property
    def gaps(self) -> list[Note]:
        """Why the outputs that the user gave were left out."""
        return [RANDOM_INPUTS] if self.run.is_random else []

    def environment(self) -> dict[str, str]:
        """For a page about recorded outputs: what their log says, and of this machine only the packages."""
        packages = {name: version for name, version in describe_environment().items() if name != "cuDNN"}
        return self.run.environment | packages

    def flags_for(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> BuilderFlags:
        """With the I/O formats tied to the tensors' names, so that they also fit pieces of the graph."""
        command = self.command
        formats = _by_name("input", command.input_formats, inputs) | _by_name("output", command.output_formats, outputs)
        return replace(command.flags, io_formats=command.flags.io_formats | formats)


def type_name(spec: Spec) -> str:
    """trtexec's name for the tensor's type."""
    return _TYPE_NAMES.get(spec.dtype or "float32", str(spec.dtype))


def _command_of(kit: KitResult) -> Command:
    origin = kit.contents.origin
    settings = parse_settings({name: value for name, value in origin.settings.items() if name in KIT_SETTINGS})
    return Command(settings, origin.flags, quantizes=origin.quantizes, ignored=tuple(origin.ignored))


def _plugin_path(path: str) -> str:
    """One that is not on this machine is looked for where TensorRT runs."""
    return str(Path(path).absolute()) if is_file(path) else path


def _by_name(side: str, formats: Sequence[str], specs: Sequence[Spec]) -> dict[str, str]:
    if len(formats) not in (0, 1, len(specs)):
        raise InputError(
            f"trtexec's --{side}IOFormats has {len(formats)} entries, and the model has {len(specs)} {side}s. "
            "Give one for each, or one for all."
        )
    pairs = zip(specs, list(formats) * len(specs) if len(formats) == 1 else formats, strict=False)
    return {spec.name: entry if ":" in entry else f"{type_name(spec)}:{entry}" for spec, entry in pairs}
