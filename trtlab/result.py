"""What an investigation found, as typed data. `docs/result.md` describes the stored form."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trtlab.base.display import Displayable
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Spec, Tensors

FORMAT = 1

Verdict = Literal["match", "rounding", "mismatch", "failure", "incomplete"]
Stage = Literal["pytorch", "export", "onnxruntime", "tensorrt", "engine-file", "caller", "conversion", "forecast"]
Proof = Literal["reproduced", "cured", "suspected"]
Level = Literal["match", "rounding", "tie", "outside"]
State = Literal["match", "rounding", "tie", "outside", "failed", "skipped"]
# The fixed engine, the one that it replaces, the model in FP32, or a fix that is right too but slower.
Role = Literal["fix", "before", "fp32", "slower"]

# The stages of what the graph was made from, and of an engine's outputs.
SOURCE_STAGES: tuple[Stage, ...] = ("export", "conversion")
ENGINE_STAGES: tuple[Stage, ...] = ("tensorrt", "forecast", "engine-file", "caller")
LEVELS: tuple[Level, ...] = ("match", "rounding", "tie", "outside")
EXIT_STATUS: dict[str, int] = {"match": 0, "rounding": 0, "mismatch": 1, "failure": 1, "incomplete": 3}
_UNFINISHED = "The investigation did not finish."


@dataclass(frozen=True)
class Note:
    """A remark. Whatever may hold the user's names, as a library's message does, goes in `quote`."""

    text: str
    quote: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.quote}".strip()


@dataclass
class OwnWords:
    """The summary and the caveats without what they quote, for a private page."""

    summary: str = _UNFINISHED
    caveats: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cause:
    """Why it happens. A private page shows `without_names`, or else `summary`, which then names only operators."""

    id: str
    proof: Proof
    summary: str
    # The one-line correction, by language.
    correction: dict[str, str] = field(default_factory=dict)
    # Set only where `summary` names an input: the same with the input's number.
    without_names: str = ""


@dataclass
class Culprit:
    """A node that is wrong on the right inputs, and where in the user's code it came from."""

    node: str
    op: str
    module: str | None = None
    source: str | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    cause: str | None = None
    # The fused TensorRT layer that holds the node.
    layer: str | None = None
    # Where in the tensor the error lies, or the magnitude that leaves the format's range.
    pattern: str | None = None
    # The variant of the operator that was computed in its place.
    computed: str | None = None
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    # In half precision: the usual kind of loss that this is, and where it happens too, as in "in blocks 2 to 7".
    kind: str | None = None
    repeats: str | None = None


@dataclass
class Finding:
    """One link's fault: the stage at which it enters, its cause and its culprits."""

    stage: Stage | None
    cause: Cause
    culprits: list[Culprit] = field(default_factory=list)


@dataclass(frozen=True)
class Timing:
    """One engine's median latency, and its relative error on the same input."""

    role: Role
    label: str
    latency_ms: float
    error: float


@dataclass
class Fix:
    """A change that removes the fault, or an account of why none was found."""

    summary: str
    verified: bool
    file: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    pytorch: str | None = None
    fp32_nodes: list[str] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    latency_before_ms: float | None = None
    latency_after_ms: float | None = None
    # Flags to add to the user's trtexec command.
    trtexec: str | None = None
    timings: list[Timing] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    """One output against the reference. `ratio` is the error over what is allowed, so 1 is the band's edge."""

    output: str
    level: Level
    ratio: float
    # Set where values could not be compared, or are not finite.
    problem: str | None = None
    relative_error: float = 0.0
    relative_band: float = 0.0
    outside: int = 0
    size: int = 0
    worst_index: list[int] = field(default_factory=list)
    worst_error: float = 0.0
    worst_allowed: float = 0.0


@dataclass(frozen=True)
class Blob:
    """A connected patch that a class gains or loses."""

    kind: Literal["added", "missing"]
    label: int
    pixels: int
    centre: list[int]
    low: list[int]
    high: list[int]


@dataclass(frozen=True)
class ClassOverlap:
    """How one class's pixels agree with the reference's."""

    label: int
    pixels: int
    iou: float
    dice: float


@dataclass(frozen=True)
class BoxChange:
    """A box that differs at the threshold. `label` and `corners` are the reference's, unless it is new."""

    kind: Literal["lost", "new", "moved", "relabelled"]
    label: int
    corners: list[float]
    # In the reference, and in the backend. None where it has no such box at any score.
    score: float | None
    new_score: float | None
    new_label: int | None = None
    new_corners: list[float] | None = None
    iou: float | None = None
    # Of the batch.
    row: int = 0


@dataclass(frozen=True)
class Effect:
    """What a difference does to the task."""

    output: str
    task: str
    summary: str
    changed: int = 0
    total: int = 0
    # How many of the changed pixels had best classes closer than the band.
    near_ties: int | None = None
    classes: list[ClassOverlap] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)
    boxes: list[BoxChange] = field(default_factory=list)


@dataclass(frozen=True)
class DatasetScores:
    """A metric over all samples, by backend. Higher is better, and intervals are at 95%."""

    metric: str
    values: dict[str, float]
    words: str = ""
    # It runs from 0 to 1, and is shown in points.
    is_share: bool = True
    # Against labels; otherwise it is agreement with the reference.
    labelled: bool = False
    images: int = 0
    intervals: dict[str, list[float]] = field(default_factory=dict)
    # The interval of what each loses against the reference.
    losses: dict[str, list[float]] = field(default_factory=dict)
    classes: dict[str, dict[int, float]] = field(default_factory=dict)
    by_sample: dict[str, list[float]] = field(default_factory=dict)

    def shown(self, value: float) -> str:
        """Returns a value of the metric as text: in points if it is a share."""
        return f"{round(100 * value, 1) + 0:.1f}" if self.is_share else f"{value:.4g}"

    def judgement(self, backend: str, is_source: bool = False) -> str:
        """Returns in words whether the backend's difference from the reference is real, or may be chance."""
        if backend not in self.losses:
            return "on too few images to tell from chance"
        low, high = self.losses[backend]
        if low <= 0 <= high:
            return "which may be chance"
        # Where the reference's graph was made from the backend's, it is the reference that loses.
        return "a real gain" if (low > 0) == is_source else "a real loss"


@dataclass
class Link:
    """One run in the chain, held against the reference on its worst sample."""

    backend: str
    stage: Stage
    state: State
    note: str | None = None
    # Shown for comparison, but never the reason for a verdict.
    advisory: bool = False
    sample: int = 0
    comparisons: list[Comparison] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    # For each sample in turn.
    ratios: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    # What it does to the task over all samples.
    overall: str | None = None
    # How the difference changes the user's answer, where that and not its size is what is wrong.
    harm: str | None = None

    @property
    def broken(self) -> bool:
        """Whether it is wrong or failed, and that counts."""
        is_wrong = self.state in ("outside", "failed") or self.harm is not None
        return is_wrong and not self.advisory


@dataclass(frozen=True)
class GraphNode:
    """A node of the ONNX graph or, with the op `input` or `output`, one of the graph's own tensors."""

    name: str
    op: str
    module: str | None = None
    # The positions, in `Result.graph`, of the nodes whose results it reads.
    reads: list[int] = field(default_factory=list)

    @property
    def is_terminal(self) -> bool:
        """Whether it is an input or an output of the graph."""
        return self.op in ("input", "output")


@dataclass(frozen=True)
class NodeError:
    """A node's error over its band: `local` from its own work alone, `total` with what it inherits."""

    node: str
    op: str
    local: float
    total: float


@dataclass(frozen=True)
class BuilderMessage:
    """A line of TensorRT's log, and whether it matters."""

    severity: Literal["warning", "error"]
    text: str
    meaning: str | None = None


@dataclass(frozen=True)
class Layer:
    """One of an engine's layers, with the ONNX nodes that were fused into it."""

    name: str
    kind: str
    nodes: list[str]
    # The tactic that the builder chose, and the format that it writes, where the engine tells.
    kernel: str | None = None
    precision: str | None = None


@dataclass
class EngineSummary:
    """What an engine says of itself."""

    inputs: list[Spec] = field(default_factory=list)
    outputs: list[Spec] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    messages: list[BuilderMessage] = field(default_factory=list)
    plan_bytes: int = 0
    seconds: float = 0.0
    profile: dict[str, list[list[int]]] = field(default_factory=dict)
    # Inputs whose values are shapes.
    shape_inputs: list[str] = field(default_factory=list)
    # All of them; `profile` is the first.
    profiles: list[dict[str, list[list[int]]]] = field(default_factory=list)
    # The inputs and outputs that do not lie in memory in plain order, with their layout.
    formats: dict[str, str] = field(default_factory=dict)
    # Settings that this release does not have.
    ignored: list[str] = field(default_factory=list)


@dataclass
class Installation:
    """One TensorRT that the case was built with."""

    # The id of its link.
    backend: str
    environment: dict[str, str]
    numerics: Numerics
    engine: EngineSummary


@dataclass
class ModelSummary:
    """The ONNX graph's make-up."""

    origin: str
    opset: int
    precision: str
    inputs: list[Spec]
    outputs: list[Spec]
    operators: dict[str, int]
    parameters: int
    # Those that are not ONNX's own, whose names and attributes are the user's.
    custom_operators: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Hazard:
    """A pattern that a TensorRT release is known to get wrong. It never changes the verdict."""

    node: str
    op: str
    summary: str
    proof: Proof = "suspected"


@dataclass(frozen=True)
class ShapeTrial:
    """A dynamic engine at one size."""

    label: str
    shapes: dict[str, list[int]]
    state: str
    ratio: float | None = None
    rows_agree: bool | None = None
    static_state: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class LayerCost:
    """What it costs to quantise one layer and no other: of the metric, and as the outputs' relative error."""

    node: str
    op: str
    loss: float
    error: float


@dataclass(frozen=True)
class TensorRange:
    """A tensor's magnitudes on the samples, against the largest that its scale can hold."""

    tensor: str
    limit: float
    peak: float
    # The share of its values, zeros aside, that lie beyond the limit.
    clipped: float
    # The share in each of some equal bins from zero to the peak.
    histogram: list[float]


@dataclass(frozen=True)
class QuantizationLoss:
    """What quantising costs the model, and in which layers."""

    # Relative errors: of the quantised graph against the float graph, of the engine against the quantised one, and
    # of the costliest Q/DQ pairs alone, by DequantizeLinear node.
    own: float
    engine: float | None
    pairs: dict[str, float]
    # The metric on that many samples, in float and under each emulated quantisation.
    metric: str = ""
    samples: int = 0
    values: dict[str, float] = field(default_factory=dict)
    # The costliest first, and the tensors whose scales fit worst.
    layers: list[LayerCost] = field(default_factory=list)
    ranges: list[TensorRange] = field(default_factory=list)
    # Whether the metric runs from 0 to 1, and is shown in points.
    in_points: bool = True


@dataclass(frozen=True)
class Peaks:
    """The largest magnitude in the right result of each node that computes in `format`, in the order of the graph."""

    format: str
    nodes: list[str]
    values: list[float]


@dataclass
class Reproducer:
    """What repro.zip holds."""

    addressee: str
    nodes: int
    model_bytes: int
    # Whether its script showed the fault when it was run here; None where it could not be run.
    confirmed: bool | None
    # What of the user's is still in the bundle.
    discloses: list[str]
    commands: dict[str, str]
    ticket: str = ""


@dataclass
class Series:
    """One way of running the engine, over a sequence of samples."""

    label: str
    # Where the reference has its top score, sample by sample.
    scores: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    wrong: int = 0
    note: str | None = None


@dataclass
class SavedStudy(Displayable):
    """The engine as built against itself saved and loaded, rerun and rebuilt."""

    samples: list[str]
    series: dict[str, Series]
    summary: str = ""
    cause: Cause | None = None
    # Each layer for which the second build chose another kernel.
    kernels: list[str] = field(default_factory=list)
    # Then it shows itself without names.
    private: bool = False


@dataclass(frozen=True)
class Answer:
    """One of the three answers on a watched program. `text` names nothing of the user's."""

    question: Literal["input", "engine", "result"]
    state: Literal["right", "wrong", "unknown"]
    text: str
    # The inputs or outputs that are wrong.
    tensors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class WatchedProgram:
    """What the calls of the user's program show."""

    # How many calls of the model were recorded.
    calls: int
    # The first wrong call or else the first, counted from 1, with the file and line that made it and that line's text.
    call: int
    site: str
    code: str
    answers: list[Answer]


@dataclass
class Result(Displayable):
    """Everything that an investigation found."""

    name: str
    verdict: Verdict = "incomplete"
    stage: Stage | None = None
    cause: Cause | None = None
    culprits: list[Culprit] = field(default_factory=list)
    fix: Fix | None = None
    summary: str = _UNFINISHED
    caveats: list[str] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    # Faults of links after the first that broke.
    further: list[Finding] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    # What each backend is called wherever it is shown.
    labels: dict[str, str] = field(default_factory=dict)
    samples: list[str] = field(default_factory=list)
    # The sample that the diagnosis and the pictures use.
    focus: int = 0
    model: ModelSummary | None = None
    engine: EngineSummary | None = None
    node_errors: list[NodeError] = field(default_factory=list)
    shape_trials: list[ShapeTrial] = field(default_factory=list)
    quantization: QuantizationLoss | None = None
    experiments: list[str] = field(default_factory=list)
    reproducer: Reproducer | None = None
    case: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    format: int = FORMAT
    # By sample and backend. Besides the backends there are `input`, `allowed` (the band), `labels`, `seen` (what
    # the network really got) and `layer-error` (a map for each node). Stored beside result.json, not in it.
    tensors: dict[tuple[int, str], Tensors] = field(default_factory=dict, repr=False)
    folder: Path | None = field(default=None, repr=False)
    own_words: OwnWords = field(default_factory=OwnWords)
    # `engine` and `environment` are those of the first that is wrong or, if none is, of the first.
    installations: list[Installation] = field(default_factory=list)
    dataset: DatasetScores | None = None
    class_names: dict[int, str] = field(default_factory=dict)
    peaks: Peaks | None = None
    graph: list[GraphNode] = field(default_factory=list, repr=False)
    program: WatchedProgram | None = None

    @property
    def exit_status(self) -> int:
        """The status that `trtlab run` exits with for this verdict."""
        return EXIT_STATUS[self.verdict]

    @property
    def decisive(self) -> Link | None:
        """The link that the verdict rests on: the first broken one, else the last that was compared."""
        compared = [link for link in self.links if link.comparisons and not link.advisory]
        return next((link for link in self.links if link.broken), compared[-1] if compared else None)

    @property
    def open_hazards(self) -> list[Hazard]:
        """The hazards of operators that no run has found a culprit among."""
        blamed = {culprit.op for culprit in self.culprits}
        for finding in self.further:
            blamed.update(culprit.op for culprit in finding.culprits)
        return [hazard for hazard in self.hazards if hazard.op not in blamed]

    def link(self, backend: str) -> Link | None:
        """Returns the link of the backend with that id, or None if there is none."""
        return next((link for link in self.links if link.backend == backend), None)

    def state_of(self, installation: Installation) -> State:
        """Returns the state of an installation's link, or `outside` if a fault showed in plain FP32."""
        in_plain_fp32 = self.link(installation.backend.replace("tensorrt", "strict"))
        if in_plain_fp32 and in_plain_fp32.broken:
            return "outside"
        link = self.link(installation.backend)
        return link.state if link else "skipped"

    def note(self, caveat: str | Note) -> None:
        """Adds a caveat, once."""
        note = caveat if isinstance(caveat, Note) else Note(caveat)
        if str(note) not in self.caveats:
            self.caveats.append(str(note))
        if note.text and note.text not in self.own_words.caveats:
            self.own_words.caveats.append(note.text)

    def __repr__(self) -> str:
        return f"<trtlab {self.verdict}: {self.summary}>"
