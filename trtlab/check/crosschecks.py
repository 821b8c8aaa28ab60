"""Short second looks that confirm or overturn what the band alone says of a run."""

from __future__ import annotations

from dataclasses import replace

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import digest_of
from trtlab.check.chain import Chain, Run
from trtlab.errors import InputError
from trtlab.numerics import number_range
from trtlab.numerics.band import Band, Judgement
from trtlab.numerics.emulation import GraphFacts
from trtlab.targets.sources import TORCH, TORCH_FP64, TORCH_TRAIN


def refuse_outputs_of_unknown_input(chain: Chain) -> None:
    """Raises InputError if the user's outputs are wrong for a random input, which is then not theirs."""
    if any(run.broken for run in chain.at("caller")):
        raise InputError("--observed needs the input that gave those outputs, and none was given. Add --input FILE.")


def excuse_train_mode(chain: Chain) -> Chain:
    """Sets the run in train mode aside if eval mode gives the same output."""
    run = chain.find(TORCH_TRAIN)
    if not (run and run.broken and {TORCH, TORCH_TRAIN} <= run.trial.tensors.keys()):
        return chain
    if digest_of(run.trial.tensors[TORCH_TRAIN]) != digest_of(run.trial.tensors[TORCH]):
        return chain
    return chain.updated(replace(run, advisory=True))


def excuse_pytorch_rounding(chain: Chain, native: Numerics) -> Chain:
    """Clears the export where PyTorch in FP64 agrees with it, so that PyTorch's own arithmetic is what differs."""
    in_fp64 = chain.find(TORCH_FP64)
    run = chain.find(TORCH)
    if not (in_fp64 and run and run.state == "outside" and in_fp64.is_right):
        return chain
    if native.format != "fp32":
        return chain.updated(replace(run, stage="pytorch"))
    note = "PyTorch in FP32 differs from PyTorch in FP64, which the export agrees with."
    return chain.updated(replace(run, advisory=True)).noted(note)


def excuse_onnxruntime_overflow(chain: Chain, facts: GraphFacts) -> Chain:
    """Sets ONNX Runtime aside if a half-precision graph overflows, as it does in any runtime."""
    for run in chain.at("onnxruntime"):
        if run.state != "outside" or facts.precision == "fp32":
            continue
        trial = run.trial
        nodes = [item.node for item in number_range.excursions(facts, trial.feeds)]
        if nodes and number_range.Losses(facts, trial.feeds).matter(nodes, trial.band):
            note = "Values leave the range of half precision, which also spoils ONNX Runtime's output."
            chain = chain.updated(replace(run, advisory=True)).noted(note)
    return chain


def question_tolerance(chain: Chain) -> Chain:
    """Adds a note if outputs that miss the user's tolerance are all inside the band."""
    trials = [run.trial for run in chain.runs if run.state == "outside" and not run.target.counts_only_harm]
    for trial in trials:
        band = Band(trial.band.emulation, trial.band.numerics)
        if not band.judge(trial.outputs, trial.slack).inside:
            return chain
    note = "Rounding explains this difference: your tolerance is tighter than the number format allows."
    return chain.noted(note) if trials else chain


def overrule_band(chain: Chain, run: Run) -> Chain:
    """Counts a run as wrong although it is inside its band, since a mistake explains it better than rounding."""
    comparisons = [
        item if item.level == "match" else replace(item, level="outside") for item in run.trial.judgement.comparisons
    ]
    trial = replace(run.trial, judgement=Judgement(comparisons))
    return chain.updated(replace(run, trial=trial, harm=None, rounded_by=None))
