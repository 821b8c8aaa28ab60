"""A mistake of the calling code that moves the output no further than rounding could, such as 256 for 255."""

from __future__ import annotations

from trtlab import thresholds
from trtlab.base.tensors import Tensors, finite, is_float
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.caller.mistakes.mistake import Mistake
from trtlab.diagnose.caller.mistakes.replays import fed
from trtlab.diagnose.caller.mistakes.search import known_mistakes
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import chance, replay

_MOST_REPLAYS = 8
# Mistakes whose wrong input is quick to make. Those of resizing are tried only where the photograph is at hand.
_QUICK = ("input-scale", "channel-order")


def explain(evidence: Evidence) -> Diagnosis:
    """Proves a known mistake if it comes far closer to the outputs than the reference or any emulated rounding does."""
    trial = evidence.trial
    if evidence.target.is_final:
        return Diagnosis()
    if trial.failure or trial.judgement.ratio > thresholds.SLIGHT_MISTAKE_RATIO or chance.is_coarse(trial.outputs):
        return Diagnosis()
    band = trial.band
    gap = replay.distance(trial.outputs, band.expected)
    near = []
    for mistake, feeds in _candidates(evidence, gap):
        outputs = rerun.plain(evidence, feeds)
        if outputs and replay.distance(trial.outputs, outputs) < gap:
            near.append((mistake, feeds, outputs))
    if not near:
        return Diagnosis()
    mistake, feeds, replayed = min(near, key=lambda item: replay.distance(trial.outputs, item[2]))

    # TF32 truncates, which shrinks each product much as a smaller input does, so both sides get that rounding.
    drawn = band.emulation.draw(band.arithmetic, 0) or band.expected
    without = min(gap, replay.distance(trial.outputs, drawn))
    rounded = _rounded_alike(replayed, drawn, band.expected)
    distance = min(replay.distance(trial.outputs, outputs) for outputs in (replayed, rounded))
    if distance > thresholds.REPLAY_CLOSER * without:
        return Diagnosis()
    experiment = (
        f"Your output is about as far off as rounding could leave it, but this accounts for "
        f"{replay.share_explained(distance / gap)}, and emulated rounding does not: {mistake.words}."
    )
    return rerun.proven(evidence, mistake.id, mistake.words, [mistake], feeds, [experiment])


def _rounded_alike(outputs: Tensors, drawn: Tensors, expected: Tensors) -> Tensors:
    """Returns `outputs` with the errors that the reference has in one emulated run."""
    rounded = dict(outputs)
    for name, array in outputs.items():
        if is_float(array) and array.shape == drawn[name].shape == expected[name].shape:
            rounded[name] = array + finite(drawn[name]) - finite(expected[name])
    return rounded


def _candidates(evidence: Evidence, gap: float) -> list[tuple[Mistake, Tensors]]:
    """Returns the mistakes that change the input little enough to give such an error, each with its wrong input."""
    run = rerun.observed_run(evidence)
    found = []
    for mistake in known_mistakes(run):
        is_resizing = mistake.id == "input-geometry" and mistake.is_common and evidence.samples.exact
        if not (mistake.id in _QUICK or is_resizing) or mistake.is_imitation or mistake.flags or mistake.rare:
            continue
        change = replay.distance(fed((mistake,), run.feeds), run.feeds)
        if 0 < change <= thresholds.SLIGHT_MISTAKE_DAMPING * gap:
            found.append((change, mistake))
    slightest = sorted(found, key=lambda item: item[0])[:_MOST_REPLAYS]
    return [(mistake, fed((mistake,), run.feeds)) for _, mistake in slightest]
