import ml_dtypes
import numpy as np
import pytest
from captures import call, write_capture
from graphs import normal

from trtlab.errors import InputError
from trtlab.formats.capture import is_capture, read_capture

TENSORS = {"x": normal(2, 3).astype(ml_dtypes.bfloat16), "n": np.array(10), "none": np.zeros((0, 4), bool)}


@pytest.fixture
def path(tmp_path):
    calls = [call(TENSORS, {"y": normal(4)}, later_field=1)] * 2
    write_capture(tmp_path / "any.name", calls, {"kind": "of a later release"})
    return tmp_path / "any.name"


def test_tensors_come_back_and_what_is_unknown_is_passed_over(path):
    capture = read_capture(path)
    assert is_capture(str(path)) and not is_capture(str(path.parent)) and not capture.is_cut_off
    for tensor in capture.calls[1].of_role("input"):
        array = capture.array(tensor)
        assert array.dtype == TENSORS[tensor.name].dtype and np.array_equal(array, TENSORS[tensor.name])


def test_a_file_that_is_cut_off_anywhere_keeps_its_whole_calls(path):
    data = path.read_bytes()
    ends = [call.tensors[-1].offset + 16 for call in read_capture(path).calls]
    start = data.index(b"\n") + 1
    for size in range(start, len(data)):
        path.write_bytes(data[:size])
        capture = read_capture(path)
        assert len(capture.calls) == sum(size >= end for end in ends)
        assert capture.is_cut_off == (size not in (start, *ends))


@pytest.mark.parametrize(
    "old, new, message",
    [
        (b'"version": 1', b'"version": 2', "Upgrade trtlab"),
        (b"\n", b"\r\n", "line ends were converted"),
        (b'"shape": [4]', b'"shape": [5]', "does not fit"),
        (b'"shape": [4]', b'"shape": [-4]', "damaged"),
        (b'"int64"', b'"object"', "damaged"),
        (b'"int64"', b'"nonsense"', "damaged"),
        (b'{"kind"', b'["kind"', "damaged"),
    ],
)
def test_a_damaged_file_is_named(path, old, new, message):
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_capture(path)
