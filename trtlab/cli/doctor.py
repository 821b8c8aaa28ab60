"""Says what is installed, what can run, and what to do about each gap."""

from __future__ import annotations

import importlib.util
from contextlib import closing

from trtlab.base.environment import describe_environment, installed
from trtlab.targets.tensorrt import TensorRT
from trtlab.targets.tensorrt.agent import describe_machine

_ABILITIES = {
    "export PyTorch models": ("torch", "onnxscript"),
    "run the reference": ("onnx", "onnx_ir", "onnxruntime"),
    "write reports": ("papermill", "ipykernel", "nbconvert", "matplotlib"),
    "explore in JupyterLab": ("jupyterlab", "ipywidgets"),
    "run batches on Dask": ("distributed",),
}


def doctor(check: bool, via: str | None = None) -> int:
    """Prints the findings. Returns 0 if trtlab can judge something here and, with `check`, engines pass every check."""
    with closing(TensorRT(via=via)) as runner:
        versions = {**describe_environment(), **describe_machine(), **runner.environment()}
        lack = runner.lack
    for name, version in versions.items():
        print(f"{name:20}{version}")
    gaps = {ability: _missing(modules) for ability, modules in _ABILITIES.items()}
    gaps["run ONNX Runtime on CUDA"] = gaps["run the reference"] or _cuda_provider_gap()
    gaps["build engines"] = None if "TensorRT" in versions else lack
    gaps["run engines"] = lack and f"{lack} Outputs recorded elsewhere can still be judged, with --observed."
    print()
    for ability, gap in gaps.items():
        print(f"cannot {ability}: {gap}" if gap else f"can    {ability}")
    if gaps["run the reference"]:
        return 1
    if not check:
        return 0
    if lack:
        print("\nThe checks were not run, since engines cannot run here.")
        return 3
    from trtlab.cli.selfcheck import run_checks

    print()
    return run_checks(via)


def _missing(modules: tuple[str, ...]) -> str | None:
    """Returns advice on installing those of the modules that are absent, or None if none is."""
    absent = [name for name in modules if importlib.util.find_spec(name) is None]
    return f"Run `pip install {' '.join(absent)}`." if absent else None


def _cuda_provider_gap() -> str | None:
    """Returns advice on getting ONNX Runtime's CUDA provider, or None if it is there."""
    from trtlab.cpu.kernels import import_onnxruntime

    if "CUDAExecutionProvider" in import_onnxruntime().get_available_providers():
        return None
    if installed("onnxruntime") and installed("onnxruntime-gpu"):
        return "onnxruntime hides onnxruntime-gpu. Uninstall both, then install onnxruntime-gpu."
    return "This is optional. For it, replace onnxruntime by onnxruntime-gpu."
