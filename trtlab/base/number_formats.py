"""The number formats that an engine computes in. A new format is one more row."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """One format: what it can hold, and what each tool calls it."""

    # As `--precision` and `result.json` spell it.
    name: str
    # The stored bits after the point. None for integers, whose steps are all equal.
    mantissa_bits: int | None
    # The ends of its range. Those of a quantised format are multiples of the tensor's scale.
    lowest: float
    largest: float
    # Smaller magnitudes lose digits.
    smallest_normal: float
    # Whether its values mean something only together with a scale.
    is_quantized: bool = False
    # The error that an approximated activation may leave in a value, however small the value is.
    absolute_error: float = 0.0
    # The `onnx_ir.DataType` that TensorRT uses for it, and other ONNX types of the same kind.
    onnx: str
    onnx_relatives: tuple[str, ...] = ()
    # Its dtype's name in NumPy or ml_dtypes.
    numpy: str
    # Its name in trtexec's flags, if it has one.
    trtexec: str | None
    # The words for it in the engine inspector's and the builder's output, in capitals.
    inspector: tuple[str, ...]

    @property
    def label(self) -> str:
        """The name as it is written in a sentence, such as FP16."""
        return self.name.upper()

    @property
    def bits(self) -> int:
        """The mantissa bits of a format that is known to be floating point."""
        assert self.mantissa_bits is not None, f"{self.label} has no mantissa"
        return self.mantissa_bits

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a floating-point format."""
        return 2.0**-self.bits

    @property
    def smallest_subnormal(self) -> float:
        """The least magnitude above zero of a floating-point format."""
        return self.smallest_normal * self.epsilon


FP32 = NumberFormat(
    name="fp32",
    mantissa_bits=23,
    lowest=-(2 - 2.0**-23) * 2.0**127,
    largest=(2 - 2.0**-23) * 2.0**127,
    smallest_normal=2.0**-126,
    absolute_error=2.0**-15,
    onnx="FLOAT",
    numpy="float32",
    trtexec="fp32",
    inspector=("FP32", "FLOAT"),
)
TF32 = NumberFormat(
    name="tf32",
    mantissa_bits=10,
    lowest=-(2 - 2.0**-10) * 2.0**127,
    largest=(2 - 2.0**-10) * 2.0**127,
    smallest_normal=2.0**-126,
    absolute_error=2.0**-15,
    onnx="FLOAT",
    numpy="float32",
    trtexec=None,
    inspector=(),
)
FP16 = NumberFormat(
    name="fp16",
    mantissa_bits=10,
    lowest=-65504.0,
    largest=65504.0,
    smallest_normal=2.0**-14,
    absolute_error=2.0**-10,
    onnx="FLOAT16",
    numpy="float16",
    trtexec="fp16",
    inspector=("FP16", "HALF"),
)
BF16 = NumberFormat(
    name="bf16",
    mantissa_bits=7,
    lowest=-(2 - 2.0**-7) * 2.0**127,
    largest=(2 - 2.0**-7) * 2.0**127,
    smallest_normal=2.0**-126,
    absolute_error=2.0**-8,
    onnx="BFLOAT16",
    numpy="bfloat16",
    trtexec="bf16",
    inspector=("BF16", "BFLOAT16"),
)
FP8 = NumberFormat(
    name="fp8",
    mantissa_bits=3,
    lowest=-448.0,
    largest=448.0,
    smallest_normal=2.0**-6,
    is_quantized=True,
    onnx="FLOAT8E4M3FN",
    onnx_relatives=("FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"),
    numpy="float8_e4m3fn",
    trtexec="fp8",
    inspector=("FP8",),
)
INT8 = NumberFormat(
    name="int8",
    mantissa_bits=None,
    lowest=-128,
    largest=127,
    smallest_normal=1,
    is_quantized=True,
    onnx="INT8",
    onnx_relatives=("UINT8",),
    numpy="int8",
    trtexec="int8",
    inspector=("INT8",),
)
FP4 = NumberFormat(
    name="fp4",
    mantissa_bits=1,
    lowest=-6.0,
    largest=6.0,
    smallest_normal=1.0,
    is_quantized=True,
    onnx="FLOAT4E2M1",
    numpy="float4_e2m1fn",
    trtexec=None,
    inspector=("FP4", "FP4E2M1"),
)
INT4 = NumberFormat(
    name="int4",
    mantissa_bits=None,
    lowest=-8,
    largest=7,
    smallest_normal=1,
    is_quantized=True,
    onnx="INT4",
    onnx_relatives=("UINT4",),
    numpy="int4",
    trtexec="int4",
    inspector=("INT4",),
)

# By name, from the finest to the coarsest.
FORMATS = {row.name: row for row in (FP32, TF32, FP16, BF16, FP8, INT8, FP4, INT4)}
# The formats that a graph's nodes can compute in, and those of them that are narrower than FP32.
FLOATS = tuple(row for row in FORMATS.values() if not row.is_quantized and row is not TF32)
HALVES = tuple(row for row in FLOATS if row is not FP32)
QUANTIZED = tuple(row for row in FORMATS.values() if row.is_quantized)


def from_onnx(type_name: str | None) -> NumberFormat | None:
    """Returns the format of the `onnx_ir.DataType` with that name, or None for a type such as INT64."""
    return next((row for row in FORMATS.values() if type_name in (row.onnx, *row.onnx_relatives)), None)


def from_numpy(dtype_name: str | None) -> NumberFormat | None:
    """Returns the format of the NumPy dtype with that name, or None if the table has none."""
    return next((row for row in FORMATS.values() if dtype_name == row.numpy), None)


def from_inspector(word: str) -> NumberFormat | None:
    """Returns the format that the engine inspector means by a word such as `Half`, or None."""
    return next((row for row in FORMATS.values() if word.upper() in row.inspector), None)
