"""The engine follows its INT8 scales, and those do not fit the data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base.number_formats import INT8
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.formats.calibration_cache import ENTROPY, MIN_MAX, Cache
from trtlab.numerics import chance, replay
from trtlab.numerics.band import Band
from trtlab.numerics.quantize.emulation import Int8Emulation, KnownScheme
from trtlab.numerics.quantize.hints import hint
from trtlab.numerics.quantize.histograms import calibrated, histograms_of
from trtlab.numerics.quantize.layers import PRODUCTS, Quantizer
from trtlab.result import Cause, Finding, Proof
from trtlab.subject.calibration import Calibration

# How many layers are each tried in float, to find the choice that the builder made.
_MOST_REPLAYS = 80
# What trtexec gives inputs and pooled tensors, and all others, when it has no cache.
_MADE_UP_RANGES = (2.0, 4.0)
# From 32 times too narrow to 64 times too wide. Clipping changes quickly with the range, so it gets finer steps.
_RANGE_FACTORS = (*(2 ** (-step / 2) for step in range(1, 11)), 8, 16, 32, 64)


def explain(evidence: Evidence) -> Diagnosis:
    """Blames the calibration if its scales give the wrong output on the CPU, and scales from the samples do not."""
    calibration = evidence.calibration
    if not (calibration and evidence.target.numerics.int8) or evidence.trial.failure or evidence.reference.lack:
        return Diagnosis()
    caches = calibration.candidates if evidence.run.is_users else [calibration.cache]
    unsound = [cache for cache in caches if not calibration.is_sound(cache)]
    if not unsound:
        error = calibration.error_of(calibration.cache)
        return Diagnosis(experiments=[f"Emulated on the CPU, INT8 explains a relative error of about {error:.2g}."])
    fitting = next((cache for cache in unsound if _recreates(evidence, calibration, cache, noisy=True)), None)
    if not fitting and evidence.run.is_users and not calibration.is_stated:
        return Diagnosis()  # these scales are only trtlab's guess at the user's
    cache = fitting or unsound[0]
    if fitting:
        opening = "The calibration does not fit these inputs, and the engine only follows it."
    else:
        opening = "The calibration does not fit these inputs, but it does not give this output: there may be more."
    inputs = [spec.name for spec in evidence.model.inputs]
    why = hint(cache.scales, calibration.histograms, inputs)
    if _is_the_method(calibration, cache):
        why = f"The {cache.method} method suits this model badly, and {calibration.fresh[0].method} does well."
    return _found(evidence, calibration, cache, f"{opening} {why}", "reproduced" if fitting else "suspected")


def guess(evidence: Evidence) -> Diagnosis:
    """Diagnoses an engine whose scales are not known, by trying those that common mistakes in calibrating give."""
    calibration = evidence.calibration
    trial = evidence.trial
    if not calibration or trial.failure:
        return Diagnosis()
    if evidence.reference.lack:
        return Diagnosis(doubt="INT8 cannot be emulated for this model. Give outputs of an engine without it.")
    if calibration.given and not calibration.is_dropped:
        return Diagnosis()
    if all(np.unique(array).size <= 1 for array in trial.outputs.values()):
        return Diagnosis()  # whatever wipes the signal out gives one value throughout
    guesses = list(_guesses(evidence, calibration))
    for words, cache in guesses:
        if not calibration.is_sound(cache) and _recreates(evidence, calibration, cache):
            lucky = chance.could_be_chance(trial.band, trial.outputs, len(guesses), trial.slack)
            summary = f"Your output is what INT8 gives {words}."
            return _found(evidence, calibration, cache, summary, "suspected" if lucky else "reproduced")
    if calibration.given:
        return Diagnosis()
    experiment = f"None of {len(guesses)} common mistakes in calibrating recreates your output."
    advice = "Give your cache as --calibration, to tell its scales from a fault of TensorRT's or of the calling code."
    likeness = _likeness_to_other_ranges(evidence, calibration)
    if not likeness:
        return Diagnosis(experiments=[f"{experiment} Nor do narrower or wider ranges come close. {advice}"])
    return Diagnosis(Finding(None, Cause("calibration", "suspected", f"{likeness} {advice}")), [experiment])


def _likeness_to_other_ranges(evidence: Evidence, calibration: Calibration) -> str | None:
    """Returns a sentence on how far ranges that are all too narrow, or too wide, give the output. None if they fail."""
    trial = evidence.trial
    sound = calibration.fresh[0].scales
    distances = {}
    for factor in _RANGE_FACTORS:
        scales = {name: scale * factor for name, scale in sound.items()}
        outputs = calibration.emulated(Cache(scales))(trial.feeds)
        distances[factor] = replay.distance(trial.outputs, outputs)
    factor = min(distances, key=distances.__getitem__)
    gap = replay.distance(trial.outputs, trial.band.expected)
    if distances[factor] >= thresholds.SUSPECT_SCALES_LEFT * gap:
        return None
    # Clipping shrinks an output, and so comes close to any that is shrunk or wiped out.
    if replay.distance(trial.outputs, replay.rescaled_to(trial.outputs, trial.band.expected)) <= distances[factor]:
        return None
    how = f"{1 / factor:.2g} times too narrow" if factor < 1 else f"{factor:.2g} times too wide"
    share = replay.share_explained(distances[factor] / gap)
    return f"Your output is much like what INT8 gives with ranges that are {how}: that accounts for {share}."


def _is_the_method(calibration: Calibration, cache: Cache) -> bool:
    """Returns whether the cache's method fails about as badly on the user's own samples."""
    alike = [other for other in calibration.fresh[1:] if other.method == cache.method]
    return any(calibration.error_of(other) > calibration.error_of(cache) / 2 for other in alike)


def _found(evidence: Evidence, calibration: Calibration, cache: Cache, summary: str, proof: Proof) -> Diagnosis:
    """Returns the diagnosis that blames `cache`, with what calibrating again would gain."""
    best = calibration.fresh[0]
    before = calibration.evaluator.score(calibration.emulated(cache)).value
    after = calibration.evaluator.score(calibration.emulated(best)).value
    gain = f"Calibrated again on these inputs, {calibration.evaluator.change(before, after)} in emulation."
    experiments = [
        f"Emulated on the CPU, those scales give a relative error of {calibration.error_of(cache):.2g}"
        + (", and recreate the wrong output." if proof == "reproduced" else "."),
        f"Scales from these inputs, by {best.method}, give {calibration.error_of(best):.2g}.",
    ]
    cause = Cause("calibration", proof, f"{summary.strip()} {gain}")
    return Diagnosis(Finding(evidence.engine_stage, cause), experiments)


def _guesses(evidence: Evidence, calibration: Calibration) -> Iterator[tuple[str, Cache]]:
    """Yields the words for each common mistake in calibrating, and the scales that it gives."""
    feeds = evidence.trial.feeds
    reference = calibration.evaluator.reference
    if calibration.given or evidence.deployment.command.cache:
        random = np.random.default_rng(0)
        noise = {name: cast(random.uniform(-1, 1, a.shape), a.dtype) if is_float(a) else a for name, a in feeds.items()}
        cache = calibrated(histograms_of(reference, [noise]), ENTROPY)
        yield "if trtexec cannot use the cache, and calibrates on random numbers", cache
    if calibration.given:
        return
    narrow, wide = (end / INT8.largest for end in _MADE_UP_RANGES)
    graph = evidence.model.graph.graph
    scales = {value.name: narrow if "Pool" in node.op_type else wide for node in graph for value in node.outputs}
    scales |= {value.name: narrow for value in graph.inputs}
    made_up = Cache({name: scale for name, scale in scales.items() if name}, ENTROPY)
    yield "with the scales that trtexec makes up when it has no --calib", made_up
    for words, factor in (("255 times as large, as pixels from 0 to 255 are", 255), ("divided by 255", 1 / 255)):
        histograms = histograms_of(reference, [{n: a * factor if is_float(a) else a for n, a in feeds.items()}])
        yield f"if it was calibrated on inputs that were {words}", calibrated(histograms, MIN_MAX)


def _recreates(evidence: Evidence, calibration: Calibration, cache: Cache, noisy: bool = False) -> bool:
    """Returns whether the cache's scales give the wrong output, with whichever layers in float come closest.

    With `noisy`, an error that is only of the same kind and size counts too.
    """
    trial = evidence.trial
    numerics = evidence.target.numerics
    layers = calibration.layers
    near = thresholds.REPLAY_CLOSER * replay.distance(trial.outputs, trial.band.expected)
    whole = Quantizer(layers, cache.scales)

    def run(hook: Quantizer) -> Tensors:
        return calibration.evaluator.reference.run(trial.feeds, hook=hook)

    def distance(in_float: set[str]) -> float:
        return replay.distance(trial.outputs, run(whole.without(in_float)))

    starts = [set(), {name for name, layer in layers.items() if layer.op not in PRODUCTS}]
    least, in_float = min(((distance(start), start) for start in starts), key=lambda pair: pair[0])
    for name in list(layers)[:_MOST_REPLAYS]:
        if least <= near:
            break
        toggled = in_float ^ {name}
        tried = distance(toggled)
        if tried < least:
            least = tried
            in_float = toggled
    if least <= near:
        return True
    if not noisy:
        return False
    scatter = replay.distance(*(run(Quantizer(layers, cache.scales, seed).without(in_float)) for seed in (1, 2)))
    emulation = Int8Emulation(evidence.reference.facts(numerics), trial.feeds, KnownScheme(layers, [cache.scales]))
    return (
        least <= thresholds.INT8_SCATTER_FACTOR * scatter
        and Band(emulation, numerics).judge(trial.outputs, trial.slack).inside
    )
