"""What an investigation found, as typed data. `docs/result.md` describes the stored form."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trtlab.tensors import Spec, Tensors

FORMAT = 1

Verdict = Literal["match", "rounding", "mismatch", "failure", "incomplete"]
Stage = Literal["pytorch", "export", "onnxruntime", "tensorrt", "engine-file", "caller"]
Proof = Literal["reproduced", "cured", "suspected"]
Level = Literal["match", "rounding", "tie", "outside"]

LEVELS: tuple[Level, ...] = ("match", "rounding", "tie", "outside")
EXIT_STATUS: dict[str, int] = {"match": 0, "rounding": 0, "mismatch": 1, "failure": 1, "incomplete": 3}


@dataclass(frozen=True)
class Cause:
    """`summary` names operators but no tensor, node or file, so that a private page can show it."""

    id: str
    proof: Proof
    summary: str
    # The one-line correction, by language.
    correction: dict[str, str] = field(default_factory=dict)


@dataclass
class Culprit:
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


@dataclass
class Finding:
    """One link's fault."""

    stage: Stage | None
    cause: Cause
    culprits: list[Culprit] = field(default_factory=list)


@dataclass
class Fix:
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
    kind: Literal["added", "missing"]
    label: int
    pixels: int
    centre: list[int]
    low: list[int]
    high: list[int]


@dataclass(frozen=True)
class ClassOverlap:
    label: int
    pixels: int
    iou: float
    dice: float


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


@dataclass
class Link:
    """One run in the chain, held against the reference on its worst sample."""

    backend: str
    stage: Stage
    state: Literal["match", "rounding", "tie", "outside", "failed", "skipped"]
    note: str | None = None
    # Shown for comparison, but never the reason for a verdict.
    advisory: bool = False
    sample: int = 0
    comparisons: list[Comparison] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    # For each sample in turn.
    ratios: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    @property
    def broken(self) -> bool:
        return self.state in ("outside", "failed") and not self.advisory


@dataclass(frozen=True)
class NodeError:
    """A node's error over its band: `local` from its own work alone, `total` with what it inherits."""

    node: str
    op: str
    local: float
    total: float


@dataclass(frozen=True)
class BuilderMessage:
    severity: Literal["warning", "error"]
    text: str
    meaning: str | None = None


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    nodes: list[str]


@dataclass
class EngineSummary:
    inputs: list[Spec] = field(default_factory=list)
    outputs: list[Spec] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    messages: list[BuilderMessage] = field(default_factory=list)
    plan_bytes: int = 0
    seconds: float = 0.0
    profile: dict[str, list[list[int]]] = field(default_factory=dict)
    # Inputs whose values are shapes.
    shape_inputs: list[str] = field(default_factory=list)


@dataclass
class ModelSummary:
    origin: str
    opset: int
    precision: str
    inputs: list[Spec]
    outputs: list[Spec]
    operators: dict[str, int]
    parameters: int


@dataclass(frozen=True)
class Hazard:
    """A pattern that a TensorRT release is known to get wrong. It never changes the verdict."""

    node: str
    op: str
    summary: str
    proof: Proof = "suspected"


@dataclass(frozen=True)
class ShapeTrial:
    label: str
    shapes: dict[str, list[int]]
    state: str
    ratio: float | None = None
    rows_agree: bool | None = None
    static_state: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class QuantizationLoss:
    """Relative errors: of the Q/DQ graph against the float graph, of the engine against the Q/DQ graph, and of
    the costliest pairs alone, by DequantizeLinear node.
    """

    own: float
    engine: float | None
    pairs: dict[str, float]


@dataclass
class Reproducer:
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
class Result:
    name: str
    verdict: Verdict = "incomplete"
    stage: Stage | None = None
    cause: Cause | None = None
    culprits: list[Culprit] = field(default_factory=list)
    fix: Fix | None = None
    summary: str = "The investigation did not finish."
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
    # By sample and backend. Besides the backends there are `input`, `allowed` (the band), `seen` (what the
    # network really got) and `layer-error` (a map for each node). Stored beside result.json, not in it.
    tensors: dict[tuple[int, str], Tensors] = field(default_factory=dict, repr=False, metadata={"json": False})
    folder: Path | None = field(default=None, repr=False, metadata={"json": False})

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def decisive(self) -> Link | None:
        """The link that the verdict rests on: the first broken one, else the last that was compared."""
        compared = [link for link in self.links if link.comparisons and not link.advisory]
        return next((link for link in self.links if link.broken), compared[-1] if compared else None)

    @property
    def open_hazards(self) -> list[Hazard]:
        """Those that no run has already convicted."""
        guilty = {culprit.op for culprit in [*self.culprits, *(c for item in self.further for c in item.culprits)]}
        return [hazard for hazard in self.hazards if hazard.op not in guilty]

    def link(self, backend: str) -> Link | None:
        return next((link for link in self.links if link.backend == backend), None)

    def note(self, caveat: str) -> None:
        if caveat not in self.caveats:
            self.caveats.append(caveat)

    def __repr__(self) -> str:
        return f"<trtlab {self.verdict}: {self.summary}>"

    def _repr_html_(self) -> str:
        from trtlab.report.sections import overview

        return overview(self).html
