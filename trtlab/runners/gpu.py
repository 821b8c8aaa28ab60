"""Asks the driver which GPU there is, without needing any CUDA package."""

import ctypes
import sys

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76


def load_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def describe_gpu() -> dict[str, str]:
    """Empty where there is no driver or no device."""
    if (cuda := load_driver()) is None:
        return {}
    count, device, version, major, minor = (ctypes.c_int() for _ in range(5))
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return {}
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGet(ctypes.byref(device), 0)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_MAJOR, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_MINOR, device)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "GPU": name.value.decode(errors="replace"),
        "GPU count": str(count.value),
        "compute capability": f"{major.value}.{minor.value}",
        "CUDA": f"{version.value // 1000}.{version.value % 1000 // 10}",
        "driver": _driver_version(),
    }


def _driver_version() -> str:
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    text = ctypes.create_string_buffer(96)
    failed = nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text))
    return "unknown" if failed else text.value.decode()
