"""The Polygraphy and trtexec commands that show the same fault. A piece is anonymous, so no name needs quoting."""

from trtlab.diagnose.probe import Piece
from trtlab.graph import walk
from trtlab.graph.retype import precision_of
from trtlab.tensors import shape_text

_ENDS = ("min", "opt", "max")


def polygraphy_command(piece: Piece, atol: float, rtx: bool) -> str:
    options = piece.options
    words = ["POLYGRAPHY_USE_TENSORRT_RTX=1"] * rtx + ["NVIDIA_TF32_OVERRIDE=0"] * (not options.tf32)
    words += ["polygraphy run model.onnx --trt --load-inputs inputs.json --load-outputs expected.json"]
    words += [f"--atol {atol:.3g} --rtol 0"] + ["--tf32"] * (options.tf32 and not rtx)
    words += ["--strongly-typed"] * (precision_of(piece.model) != "fp32")
    for index, end in enumerate(_ENDS if _dynamic(piece) else ()):
        shapes = (f"'{name}:[{','.join(map(str, options.shapes[name][index]))}]'" for name in _dynamic(piece))
        words.append(f"--trt-{end}-shapes {' '.join(shapes)}")
    words += [f"--builder-optimization-level {options.optimization_level}"] * (options.optimization_level is not None)
    return " ".join(words + [f"--pool-limit workspace:{options.workspace}M"] * (options.workspace is not None))


def trtexec_command(piece: Piece, rtx: bool) -> str:
    options = piece.options
    words = ["NVIDIA_TF32_OVERRIDE=0"] * (not options.tf32) + [
        "tensorrt_rtx" if rtx else "trtexec",
        "--onnx=model.onnx",
    ]
    words += [f"--loadInputs={','.join(f'{name}:{name}.raw' for name in piece.feeds)}"] * bool(piece.feeds)
    words += ["--exportOutput=output.json"] + ["--stronglyTyped"] * (precision_of(piece.model) != "fp32" and not rtx)
    if names := _dynamic(piece):
        for index, end in enumerate(_ENDS):
            words.append(f"--{end}Shapes={','.join(f'{n}:{shape_text(options.shapes[n][index])}' for n in names)}")
        words.append(f"--shapes={','.join(f'{name}:{shape_text(piece.feeds[name].shape)}' for name in names)}")
    words += [f"--builderOptimizationLevel={options.optimization_level}"] * (options.optimization_level is not None)
    return " ".join(words + [f"--memPoolSize=workspace:{options.workspace}"] * (options.workspace is not None))


def _dynamic(piece: Piece) -> list[str]:
    return [spec.name for spec in walk.input_specs(piece.model) if spec.is_dynamic]
