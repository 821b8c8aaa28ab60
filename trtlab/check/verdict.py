"""The verdict, as a pure function of what was compared. Nothing here runs a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trtlab import thresholds
from trtlab.result import ENGINE_STAGES, LEVELS, Cause, Culprit, Finding, Link, Note, Stage, Verdict

_WHO_GIVES = {
    "pytorch": "The PyTorch model itself gives",
    "export": "The ONNX export gives",
    "conversion": "The deployed graph, held against its source, gives",
    "onnxruntime": "ONNX Runtime, with its optimiser on, gives",
    "engine-file": "Your engine file gives",
    "caller": "Your deployment gives",
}
_DID_AS_TOLD = {"calibration": "The INT8 calibration", "range": "In half precision, the model"}
_WHOSE_OUTPUTS = {"caller": "Your recorded outputs", "engine-file": "Your engine's outputs"}


@dataclass(frozen=True)
class Compared:
    """One target against the reference, as plain data."""

    link: Link
    label: str
    # What a sentence calls it.
    name: str = "TensorRT"
    # The same engine in plain FP32, where it was run so.
    plain_fp32: Link | None = None
    # What explains a difference that is inside the band.
    rounding: Cause | None = None
    # Why being inside the band says too little, and what would settle that.
    doubt: Note | None = None
    # Whether only a picture or a list of boxes was seen, and not the outputs.
    is_final: bool = False

    @property
    def is_examined(self) -> bool:
        """Whether its outputs were compared, and count."""
        return bool(self.link.comparisons) and not self.link.advisory

    @property
    def broken(self) -> Link | None:
        """Its link that is wrong or failed, if it has one."""
        return next((link for link in (self.link, self.plain_fp32) if link and link.broken), None)


@dataclass(frozen=True)
class Observations:
    """All that the verdict depends on."""

    # In the order of the chain.
    compared: Sequence[Compared]
    # What could not be checked, so that a pass would not be whole.
    gaps: Sequence[Note] = ()
    has_tolerance: bool = False
    has_via: bool = False
    # The link of a deployed graph's source, and the format of a quantiser that lies between the two.
    source: Link | None = None
    quantized_as: str | None = None
    # Further sentences of the summary, for the verdicts that each is meant for.
    remarks: Sequence[tuple[Note, Sequence[Verdict]]] = ()

    @property
    def fresh(self) -> list[Compared]:
        """The engines that were built here."""
        return [item for item in self.compared if item.link.stage == "tensorrt"]

    @property
    def examined(self) -> list[Compared]:
        """The engines whose outputs were compared. A forecast counts only where no real engine was asked for."""
        stages = [stage for stage in ENGINE_STAGES if stage != "forecast" or not self.fresh]
        return [item for item in self.compared if item.link.stage in stages and item.is_examined]

    @property
    def forecast(self) -> Compared | None:
        """The emulated engine."""
        return next((item for item in self.compared if item.link.stage == "forecast"), None)


@dataclass(frozen=True)
class Ruling:
    """A verdict with its reasons, as far as they are known."""

    verdict: Verdict
    summary: tuple[Note, ...]
    stage: Stage | None = None
    cause: Cause | None = None
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[Note, ...] = ()

    def explained_by(self, finding: Finding) -> Ruling:
        """Returns the ruling with a diagnosis's stage, cause and culprits.

        The summary no longer opens with the engine's name if the engine only did as it was told.
        """
        opening, *rest = self.summary
        _, gives, what = opening.text.partition(" gives a wrong result")
        if gives and self.stage == "tensorrt" and finding.cause.id in _DID_AS_TOLD:
            opening = Note(f"{_DID_AS_TOLD[finding.cause.id]}{gives}{what}")
        summary = (opening, *rest)
        return replace(
            self, summary=summary, stage=finding.stage, cause=finding.cause, culprits=tuple(finding.culprits)
        )


def decide(seen: Observations) -> Ruling:
    """Returns the ruling of the first rule that applies."""
    ruling = next(filter(None, (rule(seen) for rule in _RULES)))
    remarks = [note for note, verdicts in seen.remarks if ruling.verdict in verdicts]
    if ruling.stage == "forecast" or (seen.forecast and ruling.verdict in ("match", "rounding") and not seen.fresh):
        remarks.append(Note("This is a forecast: no real engine was run."))
    return replace(ruling, summary=(*ruling.summary, *remarks))


def withheld(link: Link, doubt: str) -> Ruling:
    """Returns the ruling for recorded outputs that may differ only because their input or their precision did."""
    summary = f"Your recorded outputs differ from the reference ({_error(link)}), but that may be no fault. {doubt}"
    return Ruling("incomplete", (Note(summary),))


def _broken(seen: Observations) -> Ruling | None:
    """The first target that is wrong, failed or harms the answer decides."""
    first = next((item for item in seen.compared if item.broken), None)
    if first is None or (link := first.broken) is None:
        return None
    if link.harm:
        return _harmed(seen, first, link)
    summary = [Note(_broken_summary(seen, first, link))]
    if link.stage == "tensorrt":  # whether another release has the fault is the first thing that NVIDIA asks
        summary += [_beside(item) for item in seen.fresh if item is not first]
    # Recorded outputs do not tell the calling code from the engine. Only a diagnosis can.
    stage = None if link.stage == "caller" else link.stage
    return Ruling("failure" if link.state == "failed" else "mismatch", tuple(summary), stage)


def _harmed(seen: Observations, first: Compared, link: Link) -> Ruling:
    """A ruined answer is a mismatch even where nobody has made an error."""
    if link.stage == "conversion":
        step = "Converting" if link is seen.source and not seen.quantized_as else "Quantising"
        return Ruling(
            "mismatch", (Note(f"{step} the graph changes the answer ({_error(link)}). {link.harm}"),), link.stage
        )
    whose = _WHOSE_OUTPUTS.get(link.stage, f"{_called(seen, first)}'s outputs")
    summary = f"{whose} differ no more than rounding can ({_error(link)}), but that changes the answer. {link.harm}"
    cause = Cause("precision", "suspected", "The engine's number format keeps too few digits for this model.")
    return Ruling("mismatch", (Note(summary),), "forecast" if link.stage == "forecast" else "tensorrt", cause)


def _source_not_run(seen: Observations) -> Ruling | None:
    """A deployed graph that was not held against its source is no pass."""
    if not (seen.source and seen.source.state == "skipped"):
        return None
    gap = Note("The deployed graph was not held against its source.", seen.source.note or "")
    return Ruling("incomplete", (*_of_engines(seen).summary, gap))


def _quantized_conversion(seen: Observations) -> Ruling | None:
    """What a quantiser cost comes first, and is no pass if its noise could hide a fault."""
    link = seen.source
    if not (link and seen.quantized_as and link.state != "match"):
        return None
    error = max([*link.errors, *(item.relative_error for item in link.comparisons)], default=0.0)
    effects = link.overall or " ".join(effect.summary for effect in link.effects[:1])
    cost = Note(f"The deployed graph is quantised, and differs from its source (relative error {error:.2g}). {effects}")
    engines = _of_engines(seen)
    if error * max([error, *(item.relative_band for item in link.comparisons)]) > thresholds.QUANTIZER_TOO_WIDE:
        doubt = Note("Quantising could cost that here, and would hide a fault. Check the graph before quantising.")
        return Ruling("incomplete", (cost, doubt, *engines.summary))
    if engines.verdict == "incomplete":
        return replace(engines, summary=(*engines.summary, cost))
    why = "Quantising rounds to few levels. With sound scales, emulating that on the CPU gives errors of this size."
    return Ruling(
        "rounding", (cost, *engines.summary), cause=Cause(seen.quantized_as, "reproduced", why), notes=engines.notes
    )


def _sound_conversion(seen: Observations) -> Ruling | None:
    """The engines decide, and the summary also speaks of the conversion."""
    if seen.source is None:
        return None
    kept = "equals its source" if seen.source.state == "match" else "differs from its source only by rounding"
    engines = _of_engines(seen)
    return replace(engines, summary=(*engines.summary, Note(f"The deployed graph {kept}.")))


def _of_engines(seen: Observations) -> Ruling:
    """With nothing broken, the verdict is a pass only if an engine was examined and nothing was left out."""
    gaps = [*seen.gaps, *(item.doubt for item in seen.compared if item.doubt)]
    forecast = seen.forecast
    if not seen.examined and forecast and not seen.fresh:
        return Ruling("incomplete", (Note("No forecast could be made.", forecast.link.note or ""), *gaps))
    if not seen.examined:
        opening = Note("Nothing wrong was seen, but no TensorRT output was examined.")
        if forecast and forecast.is_examined:
            opening = Note(f"{opening} {forecast.name} is right ({_error(forecast.link)}).")
        return Ruling("incomplete", (opening, *(gaps or _why_no_engine_ran(seen))))
    if gaps:
        return Ruling("incomplete", (Note("Nothing wrong was seen, but not everything could be checked."), *gaps))
    worst = max(reversed(seen.examined), key=lambda item: LEVELS.index(item.link.state))
    return _passed(worst, seen.has_tolerance)


_RULES: tuple[Callable[[Observations], Ruling | None], ...] = (
    _broken,
    _source_not_run,
    _quantized_conversion,
    _sound_conversion,
    _of_engines,
)


def _passed(worst: Compared, has_tolerance: bool) -> Ruling:
    link = worst.link
    who = _WHOSE_OUTPUTS.get(link.stage, f"{worst.name}'s outputs")
    if worst.is_final:
        summary = Note("Your recorded results are those that the reference gives, as far as such results show.")
        return Ruling("match" if link.state == "match" else "rounding", (summary,), cause=worst.rounding)
    if link.state == "match":
        within = "your tolerance" if has_tolerance else "FP32 rounding"
        return Ruling("match", (Note(f"{who} equal the reference within {within}. {_effect(link)}"),))
    summary = Note(f"{who} differ from the reference only by rounding ({_error(link)}). {_effect(link)}")
    notes = []
    if any(item.relative_band > thresholds.WIDE_BAND for item in link.comparisons):
        notes.append(Note("The band is wide: this model magnifies rounding, so a small fault could hide in it."))
    return Ruling("rounding", (summary,), cause=worst.rounding, notes=tuple(notes))


def _why_no_engine_ran(seen: Observations) -> list[Note]:
    notes = [
        Note(f"{item.label}:" if len(seen.fresh) > 1 else "", item.link.note) for item in seen.fresh if item.link.note
    ]
    reach = "Mend that" if seen.has_via else "Run this on a GPU, reach one with --via"
    return [*notes, Note(f"{reach}, or pass your engine's outputs with --observed.")]


def _beside(other: Compared) -> Note:
    """Says how another release fares."""
    words = {"outside": "is wrong too", "failed": "fails on this model", "skipped": "was not examined"}
    if other.link.harm:
        return Note(f"In {other.label}, rounding changes the answer.")
    state = (other.broken or other.link).state
    return Note(f"{other.label} {words.get(state, 'is right')}.")


def _broken_summary(seen: Observations, first: Compared, link: Link) -> str:
    engine = _called(seen, first)
    if link.state == "failed":
        return f"{'Your engine file' if link.stage == 'engine-file' else engine} failed to give an output."
    if not link.comparisons:
        return "The ONNX export cannot run on an input that PyTorch takes."
    who = _WHO_GIVES.get(link.stage, f"{engine} gives")
    problems = [item.problem for item in link.comparisons if item.level == "outside" and item.problem]
    if problems:
        is_readable = link.overall or any(effect.boxes for effect in link.effects)
        return f"{who} a wrong result: an output {problems[0]}. {_effect(link) if is_readable else ''}".strip()
    beyond = "your tolerance" if seen.has_tolerance else "what rounding explains"
    return f"{who} a wrong result ({_error(link)}), beyond {beyond}. {_effect(link)}"


def _called(seen: Observations, item: Compared) -> str:
    """Several releases are told apart by their versions."""
    return item.label if len(seen.fresh) > 1 and item.link.stage == "tensorrt" else item.name


def _error(link: Link) -> str:
    return f"relative error {max(item.relative_error for item in link.comparisons):.2g}"


def _effect(link: Link) -> str:
    """Returns what the difference does to the task, for the output that suffers most."""
    pairs = zip(link.comparisons, link.effects, strict=True)
    _, worst = max(pairs, key=lambda pair: (LEVELS.index(pair[0].level), pair[1].changed > 0, pair[0].ratio))
    effect = worst.summary
    overall = link.overall or ""
    if len(link.ratios) < 2:
        return f"{effect} {overall}".strip()
    if overall and not link.broken:
        return overall
    count = ""
    if link.broken:
        wrong = sum(ratio > 1 for ratio in link.ratios)
        count = f"{wrong:,} of the {len(link.ratios):,} samples {'is' if wrong == 1 else 'are'} outside the band. "
    where = "In the first wrong call" if link.broken and link.backend == "watched" else "Where the error is largest"
    return f"{overall} {count}{where}, {effect[0].lower()}{effect[1:]}".strip()
