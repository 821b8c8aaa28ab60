"""Makes the workbook's page from a result without starting a kernel, and results from plain arrays."""

import re

import nbformat
import numpy as np
from graphs import graph, normal
from nbformat.v4 import new_output

from trtlab import Result, show
from trtlab.base.bundled import NOTEBOOKS
from trtlab.report.page import render_notebook
from trtlab.result import Comparison, Effect, Link


def page_for(result, path):
    """Writes the page to `path`, with each of the workbook's sections filled in from the result."""
    notebook = nbformat.read(NOTEBOOKS / "investigate.ipynb", 4)
    for cell in notebook.cells:
        if name := re.match(r"show\.(\w+)\(", cell.source):
            cell.execution_count = 1
            cell.outputs = [new_output("display_data", {"text/html": getattr(show, name[1])(result).html})]
    nbformat.write(notebook, path.with_suffix(".ipynb"))
    return render_notebook(path.with_suffix(".ipynb"), path, [result.folder] if result.folder else [])


def result_of(image, right, wrong, others=(), **case):
    """A mismatch of one output, whose band is 0.01 everywhere. `others` are the outputs of further backends."""
    outputs = {"observed": wrong, **dict(others)}
    comparison = Comparison("y", "outside", 100.0)
    effect = Effect("y", "tensor", "It differs.")
    links = [Link(backend, "caller", "outside", comparisons=[comparison], effects=[effect]) for backend in outputs]
    labels = {"reference": "the CPU", **{backend: backend for backend in outputs}}
    result = Result("arrays", "mismatch", links=links, labels=labels, samples=["only"], case=case)
    groups = {"reference": right, "allowed": np.full(right.shape, 0.01, np.float32), **outputs}
    result.tensors = {(0, "input"): {"x": image}} | {(0, key): {"y": array} for key, array in groups.items()}
    return result


def deep_model(nodes, size=(32, 32)):
    """A segmenter of about that many nodes in residual blocks, named as PyTorch's legacy exporter names them."""
    lines = ['["/stem/AveragePool"] t0 = AveragePool<kernel_shape=[32,32], strides=[32,32]>(x)']
    for index in range(nodes // 4):
        block = f"/stages.{index // 50}/blocks.{index % 50}"
        lines += [
            f'["{block}/norm/Softsign"] a{index} = Softsign(t{index})',
            f'["{block}/mlp/Mul"] b{index} = Mul(a{index}, gain)',
            f'["{block}/mlp/Sin"] c{index} = Sin(b{index})',
            f'["{block}/Add"] t{index + 1} = Add(t{index}, c{index})',
        ]
    lines += [
        f'["/head/Resize"] large = Resize<mode="linear">(t{nodes // 4}, , scales)',
        '["/head/Add"] both = Add(large, x)',
        '["/head/Conv"] y = Conv(both, w)',
    ]
    height, width = size
    weights = "float[1,3,1,1] gain, float[4] scales, float[4,3,1,1] w"
    text = f"(float[1,3,{height},{width}] x, {weights}) => (float[1,4,{height},{width}] y) {{ {' '.join(lines)} }}"
    gain, scales = np.float32([0.1, -0.1, 0.01]).reshape(1, 3, 1, 1), np.float32([1, 1, 32, 32])
    return graph(text, gain=gain, scales=scales, w=normal(4, 3, 1, 1))
