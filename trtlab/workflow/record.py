"""The one place that writes into a Result. Each function adds what one step found."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from trtlab.base.environment import describe_environment
from trtlab.check.chain import Chain
from trtlab.check.shapes import Sweep
from trtlab.check.verdict import Ruling
from trtlab.diagnose.evidence import Diagnosis
from trtlab.feed.inputs import Samples
from trtlab.graph.hazards import hazards_in
from trtlab.graph.outline import outline
from trtlab.report.origin import origin_of
from trtlab.report.ticket import ticket_text
from trtlab.result import (
    Cause,
    EngineSummary,
    Installation,
    Link,
    Note,
    Peaks,
    QuantizationLoss,
    Reproducer,
    Result,
    WatchedProgram,
)
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.runner import EngineFailure
from trtlab.targets.tensorrt import builder_log
from trtlab.targets.tensorrt.agent import describe_machine
from trtlab.targets.tensorrt.idle import Idle

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtlab.fix.search import FoundFix


def model(result: Result, subject: Subject) -> None:
    """Records the graph and its samples."""
    result.environment = describe_environment() | describe_machine()
    result.case = subject.case.to_dict() | result.case  # with the settings that trtexec's flags or a kit gave
    precision = "int8" if subject.calibration else subject.reference.facts(subject.reference.shipped).precision
    result.model = subject.model.summary(precision)
    result.hazards = hazards_in(subject.model.graph)
    result.graph = outline(subject.model.graph)
    result.samples = list(subject.samples.labels)
    result.tensors[0, "input"] = subject.samples.first
    notes(result, subject.notes)


def failed_export(result: Result, message: str) -> None:
    """Records the exporter's error, which is all that the result will hold."""
    cause = Cause("unsupported", "reproduced", "The exporter stops with an error; the chain shows its words.")
    ruling(result, Ruling("failure", (Note("PyTorch cannot export the model to ONNX."),), "export", cause))
    result.environment = describe_environment() | describe_machine()
    result.links = [Link("torch", "export", "failed", message)]
    result.labels = {"torch": "PyTorch's exporter"}


def engines(result: Result, builds: Sequence[Build]) -> None:
    """Records what each installation is, and what it built."""
    result.labels |= {build.id: build.label for build in builds}
    result.installations = [
        Installation(build.id, build.runner.environment(), build.numerics, _summary(build)) for build in builds
    ]
    _describe(result, result.installations[0])


def _summary(build: Build) -> EngineSummary:
    if isinstance(build.runner, Idle):  # no build was tried, so none failed
        return EngineSummary()
    outcome = build.outcome
    return builder_log.summary_of_failure(outcome) if isinstance(outcome, EngineFailure) else outcome.summary


def _describe(result: Result, installation: Installation) -> None:
    """Records that installation's engine and machine as those that the page and the ticket describe."""
    here = describe_environment() | describe_machine()
    if any(installation.environment.get(key, value) != value for key, value in here.items()):
        here.pop("cuDNN", None)
    result.environment = here | installation.environment
    result.engine = installation.engine


def sweep(result: Result, samples: Samples, found: Sweep) -> None:
    """Records the engine at other shapes, one of which may have joined the samples."""
    result.shape_trials = list(found.trials)
    result.samples = list(samples.labels)
    notes(result, found.notes)


def chain(result: Result, subject: Subject, found: Chain) -> None:
    """Records every run, and the tensors of the stored samples and of the one that the verdict rests on."""
    result.links = list(found.links.values())
    result.samples = list(found.samples)
    on_cpu = "the deployed graph, on the CPU" if subject.model.source else "ONNX Runtime, unoptimised"
    result.labels["reference"] = "PyTorch" if subject.reference.is_torch else on_cpu
    result.labels |= {run.target.id: run.target.label for run in found.runs}
    wrong = [run.target.build.id for run in found.broken if run.stage == "tensorrt" and run.target.build]
    for installation in result.installations:
        if installation.backend in wrong[:1]:
            _describe(result, installation)
    result.dataset = found.survey.scores
    result.class_names = dict(found.reading.names)
    shown = set(found.stored)
    decisive = found.decisive
    if decisive:
        result.focus = decisive.trial.sample
        shown.add(result.focus)
        if decisive.stage == "caller":
            result.environment = subject.deployment.environment()
    groups = [*found.stored.items(), *((run.trial.sample, run.trial.tensors) for run in found.runs)]
    for sample, tensors in groups:
        if sample in shown:
            result.tensors |= {(sample, backend): group for backend, group in tensors.items()}
    notes(result, found.notes)


def ruling(result: Result, found: Ruling) -> None:
    """Records a ruling, in place of any earlier one."""
    result.verdict = found.verdict
    result.stage = found.stage
    result.cause = found.cause
    result.culprits = list(found.culprits)
    result.summary = " ".join(map(str, found.summary))
    result.own_words.summary = " ".join(part.text for part in found.summary if part.text)
    notes(result, found.notes)


def unfinished(result: Result, found: Ruling) -> Result:
    """Returns a copy of the result with that ruling, for a run that may go no further."""
    copied = replace(result, caveats=list(result.caveats), own_words=copy.deepcopy(result.own_words))
    ruling(copied, found)
    copied.note("The steps after the verdict had not finished when this was written. Run the case again for the rest.")
    return copied


def diagnosis(result: Result, sample: int, found: Diagnosis, is_first: bool) -> None:
    """Records a diagnosis. The first broken run's finding is in the ruling, and later ones stand beside it."""
    result.experiments += found.experiments
    result.node_errors = result.node_errors or list(found.node_errors)
    for name, tensors in found.tensors.items():
        result.tensors.setdefault((sample, name), tensors)
    if found.finding and not is_first and not found.inherited:
        result.further.append(found.finding)


def program(result: Result, found: WatchedProgram | None) -> None:
    """Records the three answers on a watched program."""
    result.program = found


def quantization(result: Result, found: QuantizationLoss) -> None:
    """Records what quantising costs, and where."""
    result.quantization = found


def peaks(result: Result, number_format: str, found: Mapping[ir.Node, float]) -> None:
    """Records each half-precision node's largest magnitude."""
    values = [float(f"{value:.3g}") for value in found.values()]
    result.peaks = Peaks(number_format, [node.name or "" for node in found], values)


def reproducer(result: Result, found: Reproducer) -> None:
    """Records the reproducer with its ticket, which is written from the result as it now stands."""
    result.reproducer = found
    addressee = origin_of(result).addressee
    found.ticket = ticket_text(result)
    found.addressee = addressee


def fix(result: Result, sample: int, found: FoundFix) -> None:
    """Records the fix, and its outputs for the pictures."""
    result.fix = found.fix
    if found.outputs:
        result.tensors[sample, "fixed"] = found.outputs
        result.labels["fixed"] = found.label


def notes(result: Result, found: Sequence[Note]) -> None:
    """Records each note once."""
    for note in found:
        result.note(note)
