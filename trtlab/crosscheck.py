"""Second experiments that confirm or overturn what the band alone says of a link."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtlab.builds import Builds, ready
from trtlab.chain import Chain, Trial
from trtlab.compare import decisions
from trtlab.compare.band import Band, Judgement
from trtlab.compare.emulation import GraphEmulation, GraphFacts
from trtlab.diagnose import number_range
from trtlab.errors import InputError
from trtlab.graph import cut
from trtlab.graph.retype import PRECISIONS, retype
from trtlab.progress import say
from trtlab.result import Level, Link, Result
from trtlab.runners.contract import EngineFailure, Runner, run_once
from trtlab.subject import Subject
from trtlab.tensors import Tensors, cast, is_float
from trtlab.verdict import PRINTED

# An error this close to the band's edge is settled by the second run, whichever way that points.
MARGIN = 3.0


def settle_pytorch(result: Result, subject: Subject) -> None:
    """Where FP64 agrees with the export, the odd one out is PyTorch's own arithmetic."""
    wide, own = result.link("torch64"), result.link("torch")
    if wide and own and own.state == "outside" and wide.state in ("match", "rounding", "tie"):
        if subject.native_facts.precision == "fp32":
            own.advisory = True
            result.note("PyTorch in FP32 differs from PyTorch in FP64, which the export agrees with.")
        else:
            own.stage = "pytorch"


def settle_onnxruntime(result: Result, subject: Subject, chain: Chain) -> None:
    """What a half-precision graph loses to its range, it loses in any runtime."""
    link, facts = result.link("ort"), subject.native_facts
    if link and link.state == "outside" and facts.precision != "fp32":
        trial = chain.worst["ort"]
        nodes = [item.node for item in number_range.excursions(facts, trial.feeds)]
        if nodes and number_range.matters(facts, trial.band, trial.feeds, nodes):
            link.advisory = True
            result.note("Values leave the range of half precision, which also spoils ONNX Runtime's output.")


def settle_engine(result: Result, subject: Subject, chain: Chain, runner: Runner, builds: Builds) -> None:
    """Runs TensorRT again in plain FP32. Rounding must vanish, and a fault hidden beneath it shows."""
    link, trial = result.link("tensorrt"), chain.worst["tensorrt"]
    narrow = trial.band.arithmetic(trial.tf32)
    if not link or trial.failure or link.state == "match" or subject.tolerance or not (narrow.tf32 or narrow.halves):
        return
    say("running TensorRT again in plain FP32")
    strict = _strict_trial(subject, trial, builds)
    result.labels["strict"] = f"{runner.label}, plain FP32"
    second = Link("strict", "tensorrt", "skipped", advisory=True)
    result.links.insert(result.links.index(link) + 1, second)
    chain.describe(second, strict)
    if strict.failure:
        return
    trial.siblings["strict"] = strict.outputs
    if link.state != "outside" and strict.judgement.ratio > MARGIN:
        if not narrow.halves or _shares_error(trial, strict):
            second.advisory = False
            result.note("The fault is smaller than this engine's rounding, and shows once the rounding is removed.")
        else:
            result.note(
                "An FP32 build of this model is wrong, although this engine is not. Run it with --precision fp32."
            )
    elif link.state == "outside" and strict.judgement.inside:
        if not narrow.halves and trial.judgement.ratio < MARGIN:
            _excuse(link, trial, chain, "rounding")
            result.note("The error is a little beyond the emulated band, but it vanishes without TF32.")
        elif not subject.torch_is_reference and _only_ties(subject, trial, runner):
            _excuse(link, trial, chain, "tie")


def settle_precision(result: Result, subject: Subject, chain: Chain, backend: str) -> str:
    """What the backend's outputs were rounded by. A deployment may run in half precision although no one says so."""
    link, stated = result.link(backend), subject.facts.precision.replace("fp32", "tf32")
    if not link or link.state not in ("rounding", "outside") or not link.comparisons or subject.tolerance:
        return stated
    trial = chain.worst[backend]
    if link.state == "rounding" and trial.slack and not trial.band.judge(trial.outputs, trial.tf32).inside:
        return PRINTED
    if stated != "tf32" or backend == "tensorrt":
        return stated
    if link.state == "rounding":
        # BF16 first, since most of its numbers are FP16's too.
        return next((name for name in ("bf16", "fp16") if _all_representable(trial.outputs, name)), stated)
    for precision in ("fp16", "bf16"):
        band = subject.band(trial.feeds, GraphFacts(retype(subject.graph, precision), subject.graph))
        judgement = band.judge(trial.outputs, trial.tf32, trial.slack)
        if not judgement.inside:
            continue
        name = precision.upper()
        if len(subject.samples) == 1 and _all_representable(trial.outputs, precision):
            result.note(f"Every value of {result.labels[backend]} fits in {name}, so they were judged as {name}.")
            chain.describe(link, replace(trial, band=band, judgement=judgement))
            return precision
        result.note(
            f"The error of {result.labels[backend]} is no larger than {name} rounding. "
            f"If that engine was built in {name}, run again with --precision {precision}."
        )
        break
    return stated


def question_tolerance(result: Result, subject: Subject, chain: Chain) -> None:
    """A tolerance that was guessed is often tighter than the number format allows."""
    trials = [chain.worst[link.backend] for link in result.links if link.state == "outside" and subject.tolerance]
    if trials and all(Band(t.band.emulation).judge(t.outputs, t.tf32, t.slack).inside for t in trials):
        result.note("Rounding explains this difference: your tolerance is tighter than the number format allows.")


def refuse_unpaired_outputs(result: Result, subject: Subject) -> None:
    """Outputs can be judged on random data only if they were recorded on the same."""
    link = result.link("observed")
    if link and link.broken and subject.samples.first and not subject.case.inputs:
        raise InputError("--observed needs the input that gave those outputs, and none was given. Add --input FILE.")


def _strict_trial(subject: Subject, trial: Trial, builds: Builds) -> Trial:
    wide = subject.wide_graph
    band = trial.band if wide is subject.engine_graph else subject.band(trial.feeds, GraphFacts(wide))
    strict = Trial(trial.sample, trial.feeds, band, False, siblings=trial.siblings)
    try:
        strict.outputs = ready(builds.strict).run(trial.feeds)
    except EngineFailure as failure:
        strict.failure = failure
    else:
        strict.judgement = band.judge(strict.outputs, False)
    return strict


def _shares_error(trial: Trial, strict: Trial) -> bool:
    """Whether the narrow engine lies closer to the wrong FP32 engine than to the reference."""

    def distance(other: Tensors) -> float:
        pairs = [(cast(array, np.float64), other[name]) for name, array in trial.outputs.items() if name in other]
        return sum(float(np.linalg.norm(a - cast(b, np.float64))) if a.shape == b.shape else np.inf for a, b in pairs)

    return distance(strict.outputs) < distance(trial.band.expected)


def _only_ties(subject: Subject, trial: Trial, runner: Runner) -> bool:
    """Whether the scores that enter each choice are right, and the outputs follow from the engine's own scores."""
    facts = subject.facts
    entering = [name for node in facts.decisions for name in decisions.score_names(node)]
    scores = [name for name in entering if name not in facts.decided and name not in facts.folded | trial.feeds.keys()]
    if not scores:
        return False
    exposed = cut.with_outputs(subject.engine_graph, scores)
    try:
        outputs = run_once(runner, exposed, subject.options, trial.feeds)
    except EngineFailure:
        return False
    theirs = {name: outputs[name] for name in scores}
    if trial.band.judge(outputs, trial.tf32).inside:  # exposing them hid the difference, so this proves nothing
        return False
    following = Band(GraphEmulation(GraphFacts(subject.engine_graph), {**trial.feeds, **theirs}))
    return (
        Band.of(exposed, trial.feeds).judge(theirs, trial.tf32).inside and following.judge(outputs, trial.tf32).inside
    )


def _excuse(link: Link, trial: Trial, chain: Chain, level: Level) -> None:
    items = [replace(item, level=level) if item.level == "outside" else item for item in trial.judgement.comparisons]
    chain.describe(link, replace(trial, judgement=Judgement(items)))


def _all_representable(outputs: Tensors, precision: str) -> bool:
    dtype = PRECISIONS[precision].numpy()
    floats = [cast(array, np.float32) for array in outputs.values() if is_float(array)]
    varied = sum(len(np.unique(array.flat[:4096])) for array in floats) >= 3
    return varied and all(np.array_equal(cast(cast(array, dtype), np.float32), array) for array in floats)
