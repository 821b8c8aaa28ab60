"""The versions that a ticket asks for. Nothing here names the user or the machine."""

import functools
from importlib import metadata

PACKAGES = {
    "trtlab": ("trtlab",),
    "PyTorch": ("torch",),
    "ONNX": ("onnx",),
    "ONNX Script": ("onnxscript",),
    "ONNX Runtime": ("onnxruntime-gpu", "onnxruntime"),
    "NumPy": ("numpy",),
    "cuDNN": ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12"),
}


@functools.cache  # reading the metadata is slow, and a process keeps the packages that it has loaded
def installed(*distributions: str) -> str | None:
    """Returns the version of the first of these distributions that is installed, or None."""
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def describe_environment() -> dict[str, str]:
    """Returns the versions of this Python's packages, by the names that a ticket uses."""
    return {label: version for label, names in PACKAGES.items() if (version := installed(*names))}
