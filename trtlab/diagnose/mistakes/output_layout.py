"""An output buffer read with its axes in another order."""

from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.diagnose.mistake import Mistake, ObservedRun
from trtlab.diagnose.mistakes.input_layout import axis_orders


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Other orders of the axes, flips and a wrong shape."""
    python = "y = buffer.reshape(context.get_tensor_shape(name))  # and only then transpose"
    cpp = "float value = buffer[(c * H + y) * W + x];"
    for rank in sorted({run.expected[name].ndim for name in run.observed} & {2, 3, 4, 5}):
        fitting = {
            name: run.expected[name].shape
            for name, array in run.observed.items()
            if run.expected[name].ndim == rank and array.size == run.expected[name].size
        }
        groups = [fitting, *({name: shape} for name, shape in fitting.items() if len(fitting) > 1)]
        for shapes in groups:
            for index, (order, words) in enumerate(axis_orders(rank).items()):

                def stored(observed: Tensors, order: tuple = order, shapes: dict = shapes) -> Tensors:
                    laid = {name: observed[name].reshape([shape[a] for a in order]) for name, shape in shapes.items()}
                    return {**observed, **{name: array.transpose(np.argsort(order)) for name, array in laid.items()}}

                def misread(observed: Tensors, order: tuple = order, shapes: dict = shapes) -> Tensors:
                    back = {name: observed[name].reshape(shape).transpose(order) for name, shape in shapes.items()}
                    return {**observed, **{name: array.reshape(shapes[name]) for name, array in back.items()}}

                step = 6 if index == 0 else None
                yield Mistake(
                    "output-layout", f"the output was read as if it lay {words}", python, cpp, undo=misread, step=step
                )
                yield Mistake("output-layout", f"the output was saved {words}", python, cpp, undo=stored, step=step)
            for axis in range(rank):

                def flipped(observed: Tensors, axis: int = axis, shapes: dict = shapes) -> Tensors:
                    return {**observed, **{n: np.flip(observed[n].reshape(shape), axis) for n, shape in shapes.items()}}

                yield Mistake(
                    "output-layout",
                    f"the output was flipped along axis {axis}",
                    f"y = np.flip(y, {axis})",
                    cpp,
                    undo=flipped,
                    rival="the engine puts its list together in that order" if run.listed & set(shapes) else None,
                )

            def reshaped(observed: Tensors, shapes: dict = shapes) -> Tensors:
                return {**observed, **{name: observed[name].reshape(shape) for name, shape in shapes.items()}}

            yield Mistake("output-layout", "the output buffer was given the wrong shape", python, cpp, undo=reshaped)
