"""How the user builds their engine: the case, completed from their trtexec command or from a kit's result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtlab.base.builder_flags import BuilderFlags, by_input
from trtlab.base.environment import describe_environment
from trtlab.base.files import is_file
from trtlab.base.number_formats import FORMATS
from trtlab.base.tensors import Spec
from trtlab.case import Case, parse_settings
from trtlab.errors import InputError
from trtlab.feed.trtexec_run import RANDOM_INPUTS, TrtexecRun
from trtlab.formats.capture import Capture, is_capture, read_capture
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
_TYPE_NAMES = {"float64": "fp32"} | {row.numpy: row.trtexec for row in FORMATS.values() if row.trtexec}


@dataclass(frozen=True)
class Deployment:
    """A case, with what is known of how the user's engine was built and run.

    `case` has the command's settings wherever the user gave none, and no kit's result or capture among
    its `observed`.
    """

    case: Case
    command: Command = Command()
    kits: tuple[KitResult, ...] = ()
    notes: tuple[Note, ...] = ()
    run: TrtexecRun = field(default_factory=TrtexecRun)
    # The calls of the user's program, if it was watched.
    capture: Capture | None = None

    @classmethod
    def of(cls, case: Case) -> Deployment:
        """Raises InputError for a command or a kit's result that cannot be read."""
        paths = [source.value for source in case.observed if isinstance(source.value, str)]
        kits = {path: read_kit_result(Path(path)) for path in paths if is_file(path) and is_kit_result(Path(path))}
        captures = [path for path in paths if is_capture(path)]
        if len(captures) > 1:
            raise InputError("--observed names several captures. Give one, or make each a case of a batch.")
        capture = read_capture(Path(captures[0])) if captures else None
        case = _without_observed(case, [*kits, *captures])
        run = TrtexecRun.of(case)
        if case.trtexec:
            command = run.command or read_command(case.trtexec)
        elif kits:
            command = _command_of(next(iter(kits.values())))
        else:
            command = run.command or Command()
        case = replace(case, observed=()) if run.is_random else _without_observed(case, run.bare_logs)
        case, notes = _completed(case, command)
        return cls(case, command, tuple(kits.values()), (*notes, *command.notes, *run.notes), run, capture)

    @property
    def gaps(self) -> list[Note]:
        """Why the outputs that the user gave were left out."""
        return [RANDOM_INPUTS] if self.run.is_random else []

    @property
    def profiles(self) -> list[Case]:
        """The case under each of the command's profiles, if it has several and the user set no range in their place."""
        names = ("min_shapes", "opt_shapes", "max_shapes")
        if any(getattr(self.case, name) != self.command.settings.get(name) for name in names):
            return []
        return [
            replace(self.case, min_shapes=low, opt_shapes=usual, max_shapes=high)
            for low, usual, high in self.command.profiles
        ]

    def environment(self) -> dict[str, str]:
        """For a page about recorded outputs: what their log or capture says, and of this machine only the packages."""
        packages = {name: version for name, version in describe_environment().items() if name != "cuDNN"}
        for call in self.capture.calls if self.capture else ():
            if call.engine.library.startswith("TensorRT"):
                packages["TensorRT"] = f"{call.engine.library} {call.engine.version}"
        return self.run.environment | packages

    def flags_for(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> BuilderFlags:
        """The builder flags, with the I/O formats tied to the tensors' names, so that they fit pieces of the graph."""
        command = self.command
        formats = _by_name("input", command.input_formats, inputs) | _by_name("output", command.output_formats, outputs)
        return replace(command.flags, io_formats=command.flags.io_formats | formats)


def with_shapes_by_input(case: Case, inputs: Sequence[Spec]) -> Case:
    """Returns the case with the patterns in its settings of shapes, as in `*:8x64`, replaced by the inputs' names."""
    settings = ("shapes", "min_shapes", "opt_shapes", "max_shapes")
    changes: dict[str, Any] = {name: by_input(getattr(case, name), inputs) for name in settings}
    return replace(case, **changes)


def type_name(spec: Spec) -> str:
    """trtexec's name for the tensor's type."""
    return _TYPE_NAMES.get(spec.dtype or "float32", str(spec.dtype))


def _without_observed(case: Case, paths: Collection[str]) -> Case:
    kept = (source for source in case.observed if not (isinstance(source.value, str) and source.value in paths))
    return replace(case, observed=tuple(kept))


def _completed(case: Case, command: Command) -> tuple[Case, list[Note]]:
    """The case with the command's settings where the user gave none, and a note for each in which the two differ."""
    notes = []
    taken: dict[str, Any] = {}
    for name, value in command.settings.items():
        own = getattr(case, name)
        if name == "plugins":
            taken[name] = (*own, *map(_plugin_path, value))
        elif not case.is_set(name):
            taken[name] = value
        elif own not in (value, "int8"):  # INT8 comes on top of the command's FP16
            notes.append(Note(f"Your setting of {name} takes the place of the trtexec command's."))
    return replace(case, **taken), notes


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
