"""Holds trained models, run in PyTorch's FP16 and BF16 on the CPU, against the limits of harm.

    python benchmarks/harm_limits.py [NAME...]

Needs what trained_models.py needs.
"""

import argparse
import copy

import torch
from trained_models import MODELS

from trtlab import thresholds
from trtlab.tasks.harm import harm_of
from trtlab.tasks.reading import Reading
from trtlab.tasks.variation import relative_error


def outputs_in(dtype, model, inputs):
    tensors = [torch.tensor(array) for array in inputs.values()]
    tensors = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
    with torch.no_grad():
        outputs = copy.deepcopy(model).eval().to(dtype)(*tensors)
    return {name: tensor.float().numpy() for name, tensor in outputs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    print(f"limits: whole {thresholds.HARM_ERROR}, part {thresholds.HARM_PART_ERROR}")
    for name in parser.parse_args().models:
        model, inputs = MODELS[name]()
        expected = outputs_in(torch.float32, model, inputs)
        for dtype in (torch.float16, torch.bfloat16):
            outputs = outputs_in(dtype, model, inputs)
            errors = [relative_error(outputs[key], expected[key]) for key in expected]
            whole = max(error.whole for error in errors)
            part = max(error.worst_part for error in errors)
            harm = harm_of(outputs, expected, Reading(), None)
            print(f"{name} {dtype}: whole {whole:.4f}, part {part:.4f}. {harm or 'No harm.'}")


if __name__ == "__main__":
    main()
