"""The table of number formats, against the libraries that define them."""

import ml_dtypes
import onnx_ir as ir
import pytest

from trtlab.base import number_formats
from trtlab.base.number_formats import FORMATS, TF32
from trtlab.base.tensors import dtype_named


@pytest.mark.parametrize("row", [row for row in FORMATS.values() if row is not TF32], ids=lambda row: row.name)
def test_each_row_agrees_with_onnx_and_numpy(row):
    dtype = dtype_named(row.numpy)
    assert ir.DataType[row.onnx].numpy() == dtype
    if row.mantissa_bits is None:
        limits = ml_dtypes.iinfo(dtype)
    else:
        limits = ml_dtypes.finfo(dtype)
        assert (row.bits, row.epsilon) == (limits.nmant, float(limits.eps))
        assert row.smallest_normal == float(limits.smallest_normal)
        assert row.smallest_subnormal == float(limits.smallest_subnormal)
    assert (row.lowest, row.largest) == (float(limits.min), float(limits.max))
    assert number_formats.from_numpy(row.numpy) is row
    assert all(number_formats.from_onnx(ir.DataType[name].name) is row for name in (row.onnx, *row.onnx_relatives))
    assert all(number_formats.from_inspector(word.title()) is row for word in row.inspector)


def test_types_that_are_no_number_format_have_no_row():
    assert number_formats.from_onnx("INT64") is None
    assert number_formats.from_numpy("bool") is None
