"""A script that exports the one PyTorch operator that the exporter translates wrongly."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtlab.export.intermediates import Call

_SCRIPT = '''"""Exports one operator and compares ONNX Runtime with PyTorch. Exits 1 while they differ."""

import sys
from math import inf, nan  # noqa: F401

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, {names}):
        return torch.ops.{operator}({arguments})


torch.manual_seed(0)
inputs = ({inputs},)
program = torch.onnx.export(Model().eval(), inputs, dynamo=True, optimize=False, opset_version={opset}, verbose=False)
session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
got = session.run(None, {{item.name: tensor.numpy() for item, tensor in zip(session.get_inputs(), inputs)}})[0]
try:
    torch.testing.assert_close(torch.as_tensor(got), Model()(*inputs), rtol=1e-3, atol=1e-4, equal_nan=True)
except AssertionError as difference:
    print("FAULT:", difference)
    sys.exit(1)
print("The export is right.")
'''


def write_script(call: Call, opset: int, path: Path) -> list[str]:
    """Writes the script to `path`, with random operands. Returns what of the user's it holds."""
    from trtlab.export.intermediates import Operand

    inputs: list[str] = []

    def source(value: Any) -> str:
        if isinstance(value, Operand):
            maker = "torch.randn({})" if "float" in value.dtype else "torch.randint(0, 2, {})"
            inputs.append(f"{maker.format(value.shape)}.to({value.dtype})")
            return f"x{len(inputs) - 1}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(source, value))}]"
        return f"torch.{value!r}" if type(value).__name__ == "device" else repr(value)

    arguments = [*map(source, call.arguments), *(f"{name}={source(value)}" for name, value in call.keywords.items())]
    names = ", ".join(f"x{index}" for index in range(len(inputs)))
    script = _SCRIPT.format(
        names=names, operator=call.operator, arguments=", ".join(arguments), inputs=", ".join(inputs), opset=opset
    )
    path.write_text(script, encoding="utf-8")
    return [f"the operator {call.operator} with its arguments and the shapes of its operands"]
