"""Bad Q/DQ scales are fixed by better scales, and not by giving up INT8."""

import numpy as np
import pytest
from graphs import saved
from int8_models import images, network
from onnxruntime import quantization
from planted import NoGpu, PlantedRunner, investigate

from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.onnx_model import read_model
from trtlab.graph.prepare import prepare
from trtlab.numerics.quantize import qdq


def quantized_in_the_dark(model, folder, symmetric):
    class Dark(quantization.CalibrationDataReader):
        samples = iter(images(4, 100, 0.3))

        def get_next(self):
            return next(self.samples, None)

    options = {"ActivationSymmetric": symmetric}
    source = saved(model, folder, "float.onnx")
    quantization.quantize_static(source, folder / "dark.onnx", Dark(), per_channel=True, extra_options=options)
    return folder / "dark.onnx"


@pytest.mark.parametrize("symmetric", [True, False])
def test_bad_scales_are_set_anew_and_every_pair_stays(tmp_path, symmetric):
    source, dark = saved(network(), tmp_path), quantized_in_the_dark(network(), tmp_path, symmetric)
    result = investigate(source, images(), PlantedRunner(), tmp_path / "out", deployed=dark, fix=True)
    assert result.cause.id == "calibration" and result.fix.summary.startswith("Requantise") and result.fix.verified
    models = [prepare(read_model(path)) for path in (tmp_path / "model.onnx", dark, tmp_path / "out/fixed.onnx")]
    assert qdq.pairs_in(models[2]).keys() >= qdq.pairs_in(models[1]).keys()
    # On a sample that the new scales have not seen.
    right, before, after = (Interpreter(model).run(images(1, 50)[0])["y"] for model in models)
    assert np.linalg.norm(after - right) < 0.2 * np.linalg.norm(before - right)


def test_new_scales_are_no_fix_for_a_graph_that_was_also_changed(tmp_path):
    dark = quantized_in_the_dark(network("linear"), tmp_path, True)
    fix = investigate(saved(network(), tmp_path), images(), NoGpu(), deployed=dark, fix=True).fix
    assert fix.summary.startswith("Build from the source") and "gives up the quantisation" in fix.summary
