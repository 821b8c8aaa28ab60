import copy

import numpy as np
import pytest
import torch
from graphs import normal
from planted import NoGpu, Plant, PlantedRunner, found, investigate
from torch import nn

import trtlab
from trtlab import InputError
from trtlab.export.load import load_module
from trtlab.export.torch_model import TorchModel
from trtlab.export.user_code import UserCode

X = normal(1, 3, 12, 12)


class Net(nn.Module):
    def __init__(self, after=None):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.after = nn.Conv2d(3, 4, 3), after or nn.ReLU()

    def forward(self, image):
        return self.after(self.conv(image))


class Pair(nn.Module):
    def forward(self, left, unused=None, right=None):
        return {"sum": left + right, "parts": (left.tanh(), right.exp())}


@pytest.mark.parametrize("exporter", ["dynamo", "legacy"])
def test_several_inputs_and_nested_outputs(exporter):
    result = investigate(
        Pair().eval(), {"left": X, "right": X * 2}, exporter=exporter, opset=18, dynamic_axes=["left:0", "right:0"]
    )
    assert result.verdict == "match" and [spec.name for spec in result.model.outputs] == ["sum", "parts_0", "parts_1"]
    assert result.model.opset == 18 and result.model.inputs[0].is_dynamic


def test_the_legacy_exporter_takes_pytorchs_own_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    result = investigate(layer, normal(1, 5, 8), exporter="legacy")
    assert result.exit_status == 0 and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("kind", ["pt2", "script", "factory"])
def test_each_kind_of_model_file(tmp_path, kind):
    model, settings = Net().eval(), {}
    if kind == "pt2":
        torch.export.save(torch.export.export(model, (torch.tensor(X),)), path := tmp_path / "net.pt2")
    elif kind == "script":
        torch.jit.trace(model, torch.tensor(X)).save(path := tmp_path / "net.ts")
    else:
        (tmp_path / "net.py").write_text("from torch import nn\ndef make(k):\n    return nn.Conv2d(3, 4, k).eval()\n")
        torch.save({"state_dict": model.conv.state_dict()}, tmp_path / "weights.pt")
        path, settings = f"{tmp_path / 'net.py'}:make", {"model_args": ["k=3"], "weights": tmp_path / "weights.pt"}
    result = investigate(path, X, **settings)
    assert result.verdict == "rounding"
    np.testing.assert_allclose(
        np.maximum(result.tensors[0, "reference"]["output"], 0), model(torch.tensor(X)).detach(), atol=1e-5
    )


def test_train_mode_is_found_and_the_users_module_is_left_alone():
    model = Net(nn.Sequential(nn.BatchNorm2d(4), nn.Dropout(0.5)))
    before = copy.deepcopy(model.state_dict())
    result = investigate(model, X, NoGpu(), exporter="legacy", fix=True)
    assert found(result) == ("mismatch", "pytorch", "train-mode") and result.fix.verified
    assert [culprit.module for culprit in result.culprits] == ["after.0", "after.1"]
    assert model.training and all(torch.equal(before[name], value) for name, value in model.state_dict().items())


def test_train_mode_that_changes_nothing_is_no_fault():
    assert investigate(Net(), X, exporter="legacy").verdict == "rounding"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_functional_dropout_in_eval_mode_is_train_mode():
    result = investigate(Net(Function(lambda x: nn.functional.dropout(x, 0.5))).eval(), X, NoGpu(), fix=True)
    assert found(result) == ("mismatch", "pytorch", "train-mode") and result.fix.verified


def test_a_frozen_branch_is_found_on_another_input():
    result = investigate(Function(lambda x: x.tanh() if x.mean() > 0 else x * 2).eval(), np.abs(X), NoGpu())
    assert found(result) == ("mismatch", "export", "baked-trace") and "legacy exporter was used" in result.caveats[0]


def test_a_frozen_shape_is_found_at_another_size():
    model = Function(lambda x: x.reshape(1, int(x.shape[2]) * 36).tanh()).eval()
    result = investigate(model, X, NoGpu(), exporter="legacy", dynamic_axes="x:2")
    assert found(result) == ("mismatch", "export", "baked-trace") and "a shape" in result.cause.summary


def test_a_wrong_lowering_names_module_line_and_operator(tmp_path):
    result = investigate(Net(nn.AvgPool2d(2, divisor_override=1)).eval(), X, NoGpu(), tmp_path, fix=True)
    assert found(result) == ("mismatch", "export", "exporter-lowering") and result.fix.verified
    (culprit,) = result.culprits
    assert (culprit.op, culprit.module) == ("AveragePool", "after") and culprit.source.startswith("test_export.py:")
    assert (result.reproducer.addressee, result.reproducer.confirmed) == ("PyTorch", True)
    assert __file__.encode() not in (tmp_path / "exported.onnx").read_bytes()


def test_the_exporters_optimizer_is_told_from_its_lowering(tmp_path):
    result = investigate(Net(Function(lambda x: (x.relu() + 1e-8).log())).eval(), X, NoGpu(), tmp_path, fix=True)
    assert found(result) == ("mismatch", "export", "exporter-optimizer") and result.culprits[0].op == "Add"
    assert result.fix.verified and result.reproducer.confirmed


def test_an_export_that_fails_is_a_failure_of_that_stage():
    result = investigate(Function(lambda x: torch.linalg.eigvalsh(x)).eval(), X, NoGpu())
    assert found(result) == ("failure", "export", "unsupported") and "eig" in result.links[0].note


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def symbolic(graph, x):
        return graph.op("custom::Doubled", x).setType(x.type())


@pytest.mark.parametrize(("factor", "verdict"), [(1, "match"), (1.1, "mismatch")])
def test_pytorch_is_the_reference_for_a_custom_operator(factor, verdict):
    model = Net(Function(Doubled.apply)).eval()
    observed = model(torch.tensor(X)).detach().numpy() * np.float32(factor)
    result = investigate(model, X, NoGpu(), exporter="legacy", observed=observed)
    assert (result.verdict, result.labels["reference"]) == (verdict, "PyTorch")


def test_an_input_that_pytorch_refuses_is_bad_input():
    with pytest.raises(InputError, match="does not run in PyTorch"):
        investigate(Net().eval(), normal(1, 5, 12, 12), PlantedRunner())


class Passing(Net):
    def forward(self, image):
        return self.conv(image), image


@pytest.mark.parametrize("exporter", ["dynamo", "legacy"])
def test_a_model_may_return_its_input(exporter):
    assert investigate(Passing().eval(), X, exporter=exporter).verdict == "rounding"


@pytest.mark.parametrize(("training", "verdict"), [(False, "rounding"), (True, "mismatch")])
def test_a_program_whose_argument_is_named_input(tmp_path, training, verdict):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).train(training)
    torch.export.save(torch.export.export(model, (torch.tensor(X),)), tmp_path / "net.pt2")
    assert investigate(tmp_path / "net.pt2", X).verdict == verdict


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

    def forward(self, tokens, padding):
        return self.encoder(tokens, src_key_padding_mask=padding)


def test_a_transformers_fast_path_is_not_taken_for_train_mode():
    model = TorchModel(Padded().eval())
    assert model.settled({"tokens": normal(2, 6, 8), "padding": np.tile(np.arange(6) > 3, (2, 1))}) is model


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, image):
        self.calls += 1
        return image * self.calls


def test_state_kept_between_calls_is_not_taken_for_a_frozen_trace():
    result = investigate(Counting().eval(), X)
    assert found(result)[2] != "baked-trace" and "keeps state" in " ".join([*result.caveats, str(result.cause)])


def test_batch_normalisation_traced_in_train_mode(tmp_path, without_gpu):
    torch.jit.trace(Net(nn.BatchNorm2d(4)), torch.tensor(X)).save(tmp_path / "net.ts")
    result = trtlab.investigate(tmp_path / "net.ts", X)
    assert (*found(result), result.culprits[0].op) == ("failure", "pytorch", "train-mode", "BatchNormalization")


def test_modules_and_source_lines_survive_a_converter_that_drops_them(monkeypatch):
    export = torch.onnx.export

    def forgetful(*arguments, **options):
        program = export(*arguments, **options)
        for node in program.model.graph:
            node.metadata_props.clear()
        return program

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Tanh())

        def forward(self, x):
            return self.body(x).neg()

    monkeypatch.setattr(torch.onnx, "export", forgetful)
    (culprit,) = investigate(Net().eval(), torch.rand(2, 8), PlantedRunner(Plant("Tanh")), opset=17).culprits
    assert culprit.module == "body.0" and culprit.source.endswith("return self.body(x).neg()")


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."])
def test_weights_may_be_those_of_a_parallel_or_compiled_module(tmp_path, prefix):
    trained = nn.Linear(2, 2)
    torch.save({prefix + name: weight for name, weight in trained.state_dict().items()}, tmp_path / "weights.pt")
    case = trtlab.Case.of({"model": nn.Linear(2, 2), "weights": tmp_path / "weights.pt"})
    assert torch.equal(load_module(case, UserCode()).weight, trained.weight)


def test_a_scalar_that_fp16_cannot_hold_is_no_fault_of_the_optimiser(tmp_path):
    model = Function(lambda x: (x + (x < 0).to(x.dtype) * -1e9).softmax(-1)).eval()
    inputs = X.astype(np.float16)
    result = trtlab.forecast(model, inputs, fix=True, out=tmp_path / "out", report=False)
    assert found(result) == ("mismatch", "export", "range") and "Clamp" in result.fix.summary
    assert trtlab.forecast(str(tmp_path / "out/fixed.onnx"), inputs).exit_status == 0


def test_inputs_of_other_shapes_than_the_exports_get_the_advice_to_make_axes_dynamic():
    model = Function(lambda x: x + torch.arange(x.shape[1])).eval()
    with pytest.raises(InputError, match="--dynamic-axes"):
        trtlab.forecast(model, [normal(1, 5), normal(1, 9)], precision="fp16")
