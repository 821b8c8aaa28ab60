"""The temporary file that runtimes read a model from."""

import onnx
from graphs import segmenter

from trtlab.targets.model_file import on_disk


def test_runtimes_share_a_file_only_while_they_need_it():
    model = segmenter()
    with on_disk(model) as first:
        with on_disk(model) as second, on_disk(segmenter()) as other:
            assert first == second != other
        assert first.exists() and not other.parent.exists()
    assert not first.parent.exists()
    model.graph.name = "changed"
    with on_disk(model) as later:
        assert onnx.load(later).graph.name == "changed"
