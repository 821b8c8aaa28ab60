import warnings

import pytest
import torch
from graphs import normal
from planted import NoGpu, PlantedRunner, found, investigate
from torch import nn


class Net(nn.Module):
    def __init__(self, middle, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.mix, self.head, self.middle = nn.Linear(8, 8), nn.Linear(8, 4), middle
        self.eval()

    def forward(self, x):
        return self.head(self.middle(self.mix(x)).tanh())


def by_length(h):
    return h + h.mean(1, keepdim=True) if h.shape[1] > 8 else h


def by_mean(h):
    return h * h.abs().mean().item()


def held(model, traced, example, length, folder, runner=None):
    names = {"input_names": ["tokens"], "output_names": ["logits"], "dynamic_axes": {"tokens": {1: "length"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(traced, (torch.from_numpy(example),), folder / "old.onnx", dynamo=False, **names)
    return investigate(model, normal(1, length, 8), runner or NoGpu(), deployed=folder / "old.onnx", exporter="legacy")


@pytest.mark.parametrize(
    ("middle", "length", "proof", "op"),
    [(by_length, 16, "reproduced", "ReduceMean"), (by_length, 6, "reproduced", None), (by_mean, 16, "cured", "Mul")],
)
def test_what_an_older_trace_froze(middle, length, proof, op, tmp_path):
    result = held(Net(middle), Net(middle), normal(1, 4, 8, seed=3, scale=3), length, tmp_path)
    assert found(result) == ("mismatch", "conversion", "baked-trace") and result.cause.proof == proof
    assert op is None or op in [culprit.op for culprit in result.culprits]


def test_other_weights_are_not_blamed_on_a_branch(tmp_path):
    result = held(Net(by_length), Net(by_length, seed=1), normal(1, 16, 8), 16, tmp_path)
    assert found(result) == ("mismatch", "conversion", "graph-rewrite") and "other weights" in result.cause.summary
    assert result.culprits[0].module == "mix"


def test_the_exporters_own_fault_is_no_fault_of_the_conversion(tmp_path):
    def summed(h):
        return nn.functional.avg_pool2d(h[None], 2, 1, 1, divisor_override=1)[0, :, 1:, 1:]

    result = held(Net(summed), Net(summed), normal(1, 4, 8), 4, tmp_path)
    assert found(result) == ("mismatch", "export", "exporter-lowering")


def test_a_sound_export_passes(tmp_path):
    result = held(Net(torch.relu), Net(torch.relu), normal(1, 4, 8), 16, tmp_path, PlantedRunner())
    assert result.verdict == "rounding" and "The deployed graph equals its source." in result.summary
