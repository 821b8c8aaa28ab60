"""The versions that a ticket asks for. Nothing here names the user or the machine."""

import platform
from importlib import metadata
from pathlib import Path

PACKAGES = {
    "trtlab": ("trtlab",),
    "PyTorch": ("torch",),
    "ONNX": ("onnx",),
    "ONNX Script": ("onnxscript",),
    "ONNX Runtime": ("onnxruntime-gpu", "onnxruntime"),
    "NumPy": ("numpy",),
    "cuDNN": ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
}


def installed(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def describe_environment() -> dict[str, str]:
    """This Python's packages and system, by the names that a ticket has for them."""
    found = {label: version for label, names in PACKAGES.items() if (version := installed(*names))}
    contained = any(Path(mark).exists() for mark in ("/.dockerenv", "/run/.containerenv"))
    return {
        **found,
        "Python": platform.python_version(),
        "OS": f"{platform.system()} {platform.release()} {platform.machine()}",
        "container": "yes" if contained else "none detected",
    }
