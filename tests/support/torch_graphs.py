"""Runs the tests' small graphs with PyTorch's own arithmetic, which shares no code with trtlab's emulation."""

import torch
from torch.nn import functional

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
OPERATORS = {
    "Conv": lambda *operands: functional.conv2d(*operands, padding=1),
    "AveragePool": lambda x: functional.avg_pool2d(x.float(), 3, 1, 1, count_include_pad=False).to(x.dtype),
    "MatMul": torch.matmul,
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Sum": lambda *operands: sum(operands),
    "Relu": torch.relu,
    "LeakyRelu": functional.leaky_relu,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Softsign": functional.softsign,
}


def in_pytorch(model, feeds, precision="fp32", tf32=False):
    """With `tf32`, the operands of products lose their last 13 bits, as they do on a tensor core."""
    weights = {name: value.const_value.numpy() for name, value in model.graph.initializers.items()}
    tensors = {name: torch.tensor(array).to(DTYPES[precision]) for name, array in {**weights, **feeds}.items()}
    for node in model.graph:
        operands = [tensors[value.name] for value in node.inputs]
        if tf32 and node.op_type in ("Conv", "MatMul"):
            operands[:2] = [(operand.view(torch.int32) & -(1 << 13)).view(torch.float32) for operand in operands[:2]]
        tensors[node.outputs[0].name] = OPERATORS[node.op_type](*operands)
    return {value.name: tensors[value.name].float().numpy() for value in model.graph.outputs}
