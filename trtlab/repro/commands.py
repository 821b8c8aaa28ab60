"""The Polygraphy and trtexec commands that show the same fault. A piece is anonymous, so its names are plain."""

from collections.abc import Collection

from trtlab.diagnose.probe import Piece
from trtlab.graph import walk
from trtlab.runners.contract import Ranges

_ENDS = ("min", "opt", "max")


def polygraphy_command(piece: Piece, shape_inputs: Collection[str], atol: float, rtx: bool) -> str:
    options, profile = piece.options, _profile(piece, shape_inputs)
    words = ["POLYGRAPHY_USE_TENSORRT_RTX=1"] * rtx + ["NVIDIA_TF32_OVERRIDE=0"] * (not options.tf32)
    words += ["polygraphy run model.onnx --trt --strongly-typed --load-inputs inputs.json --load-outputs expected.json"]
    words += [f"--atol {atol:.3g} --rtol 0"] + ["--tf32"] * (options.tf32 and not rtx)
    for index, end in enumerate(_ENDS if profile else ()):
        shapes = (f'"{name}:[{",".join(map(str, span[index]))}]"' for name, span in profile.items())
        words.append(f"--trt-{end}-shapes {' '.join(shapes)}")
    words += [f"--builder-optimization-level {options.optimization_level}"] * (options.optimization_level is not None)
    return " ".join(words + [f"--pool-limit workspace:{options.workspace}M"] * (options.workspace is not None))


def trtexec_command(piece: Piece, shape_inputs: Collection[str], rtx: bool) -> str:
    options, profile = piece.options, _profile(piece, shape_inputs)
    words = ["NVIDIA_TF32_OVERRIDE=0"] * (not options.tf32)
    words += ["tensorrt_rtx" if rtx else "trtexec --stronglyTyped", "--onnx=model.onnx --exportOutput=output.json"]
    # It takes a shape input's values from --shapes, and ignores a file for it.
    files = [f"{name}:{name}.raw" for name in piece.feeds if name not in shape_inputs]
    words += [f"--loadInputs={','.join(files)}"] * bool(files)
    if profile:
        used = {n: list(piece.feeds[n].flat if n in shape_inputs else piece.feeds[n].shape) for n in profile}
        flags = {f"{end}Shapes": {n: span[index] for n, span in profile.items()} for index, end in enumerate(_ENDS)}
        for flag, shapes in {**flags, "shapes": used}.items():
            words.append(f"--{flag}=" + ",".join(f"{name}:{'x'.join(map(str, dims))}" for name, dims in shapes.items()))
    words += [f"--builderOptimizationLevel={options.optimization_level}"] * (options.optimization_level is not None)
    return " ".join(words + [f"--memPoolSize=workspace:{options.workspace}"] * (options.workspace is not None))


def _profile(piece: Piece, shape_inputs: Collection[str]) -> Ranges:
    dynamic = {spec.name: piece.options.shapes[spec.name] for spec in walk.input_specs(piece.model) if spec.is_dynamic}
    return dynamic | {name: piece.options.values[name] for name in shape_inputs}
