"""Packs a case into one zip that runs on a device that trtlab cannot reach."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.files import is_file, replacing
from trtlab.base.numerics import Numerics, Typing
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, digest_of
from trtlab.case import Case
from trtlab.cpu.trace import Trace
from trtlab.diagnose.search.local_error import exposable, segments
from trtlab.errors import ExportError, InputError
from trtlab.feed.deployment import KIT_SETTINGS, Deployment
from trtlab.formats.kit_result import Origin
from trtlab.formats.onnx_digest import model_digest
from trtlab.formats.onnx_model import write_model
from trtlab.graph import walk
from trtlab.repro.plugins import copy_plugin
from trtlab.subject.load import load_subject
from trtlab.subject.subject import Subject
from trtlab.targets.settings import BuildSettings
from trtlab.targets.tensorrt import agent
from trtlab.targets.tensorrt.client import agent_options, as_bits

# The device's release is not known yet. Every parser from 8.2 on reads the usual operators of this opset.
_OPSET = 16
# Each group of inner tensors costs the device one more build of the whole model.
_GROUP_BYTES, _GROUP_NODES, _MOST_GROUPS = 256 * limits.MIB, 2000, 4
_JOB = "job.json"
# Python 2 can parse this, and on older Jetsons `python` is Python 2.
_START = """import sys

if sys.version_info < (3, 6):
    sys.exit("The kit needs Python 3.6 or later. Run it with python3.")
import kit

sys.exit(kit.main())
"""


def write_kit(case: Case, path: Path) -> None:
    """Writes the kit to `path`.

    Raises InputError for a model that cannot be exported or judged, and for a `path` that holds something else.
    """
    _check(case, path)
    say("reading the model" if case.is_onnx else "exporting the model")
    try:
        subject = load_subject(Deployment.of(case), lambda: _OPSET)
    except ExportError as error:
        raise InputError(f"PyTorch cannot export the model ({error}). Mend that first.") from None
    if subject.reference.is_missing:
        raise InputError(f"{subject.reference.lack} Give the PyTorch model, which then serves as the reference.")
    say("packing the kit")
    with tempfile.TemporaryDirectory(prefix="trtlab-") as name:
        folder = Path(name)
        (folder / _JOB).write_text(json.dumps(_job(subject, folder)))
        shutil.copyfile(agent.__file__, folder / "agent.py")
        shutil.copyfile(Path(__file__).with_name("scripts") / "kit.py", folder / "kit.py")
        (folder / "__main__.py").write_text(_START)
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            # Python finds the code only in the part of an archive that old zip formats can address.
            for file in sorted(filter(Path.is_file, folder.rglob("*")), key=lambda file: file.suffix != ".py"):
                archive.write(file, file.relative_to(folder).as_posix())


def _check(case: Case, path: Path) -> None:
    unfit = [name for name in ("via", "observed", "engine") if getattr(case, name)]
    if unfit:
        raise InputError(f"A kit builds its own engine where it is run, so it takes no --{unfit[0]}. Remove that.")
    if path.exists() and not (zipfile.is_zipfile(path) and _JOB in zipfile.ZipFile(path).namelist()):
        raise InputError(f"{path} exists, and is no earlier kit. Choose another --out.")


def _job(subject: Subject, folder: Path) -> dict[str, Any]:
    """Writes the samples, models and plugins into `folder`, and returns what tells the kit's script of them."""
    case, command = subject.case, subject.deployment.command
    settings = {name: value for name, value in case.to_dict().items() if name in KIT_SETTINGS}
    building = BuildSettings(subject)
    digests, names = _write_samples(subject, folder)
    flags, quantizes = (
        building.options(subject.reference.shipped).flags,
        command.quantizes or subject.reference.shipped.int8,
    )
    origin = Origin(
        model_digest(subject.model.graph), digests, settings, flags, list(command.ignored), quantizes, _OPSET
    )
    typings: list[Typing] = ["weak", "strong"] if subject.reference.shipped.typing == "weak" else ["strong", "weak"]
    written: dict[ir.Model, str] = {}
    return {
        "origin": asdict(origin),
        "names": names,
        "opening": {"library": case.library, "memory": case.gpu_memory, "host_code": False},
        "plugins": [copy_plugin(path, folder) if is_file(path) else path for path in case.plugins],
        # The device takes the first way that its release has.
        "ways": [
            _way(building, subject.samples.first, replace(subject.reference.shipped, typing=typing), folder, written)
            for typing in typings
        ],
    }


def _write_samples(subject: Subject, folder: Path) -> tuple[list[str], dict[str, list[str]]]:
    """Returns the samples' digests, and the names of the arrays in each kind of file."""
    digests, names = [], {}
    for index, feeds in enumerate(subject.samples):
        band = subject.reference.band(feeds, subject.reference.shipped)
        inputs = {name: as_bits(array) for name, array in subject.model.graph_feeds(feeds).items()}
        for kind, arrays in {"inputs": inputs, "expected": band.expected, "allowed": band.allowed()}.items():
            (folder / kind).mkdir(exist_ok=True)
            np.savez(folder / kind / f"{index}.npz", *arrays.values())
            names[kind] = list(arrays)
        digests.append(digest_of(feeds))
    return digests, names


def _way(
    building: BuildSettings, first: Tensors, numerics: Numerics, folder: Path, written: dict[ir.Model, str]
) -> dict[str, Any]:
    """The engine and the same in plain FP32, under one typing, and the inner tensors to bring back.

    `written` has the folder of each graph that is in the kit already.
    """
    options, engines = building.options(numerics), []
    for own in [options] if numerics == numerics.plain() else [options, options.plain()]:
        graph = building.graph_for(own.numerics)
        if graph not in written:
            written[graph] = f"model-{len(written)}"
            (folder / written[graph]).mkdir()
            write_model(graph, folder / written[graph] / "model.onnx")
        engines.append({"folder": written[graph], "options": agent_options(own, graph)})
    groups = [] if building.reference.is_torch else _groups(building.graph_for(numerics), first)
    return {"typing": numerics.typing, "engines": engines, "groups": groups}


def _groups(graph: ir.Model, first: Tensors) -> list[list[str]]:
    """Returns the tensors to expose in each build: all that some nodes read and write, so they can be redone."""
    trace, data, groups = Trace(graph, first), walk.data_dependent(graph.graph), []
    nodes = walk.ancestors(graph.graph, trace.interpreter.output_names)
    for segment in list(segments(trace, nodes, _GROUP_BYTES, _GROUP_NODES))[:_MOST_GROUPS]:
        values = [value for node in segment for value in [*walk.reads(node), *walk.writes(node)]]
        inner = [value for value in values if value.producer() and not value.is_graph_output()]
        groups.append(list(dict.fromkeys(walk.name_of(value) for value in inner if exposable(value, data))))
    return groups
