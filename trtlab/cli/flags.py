"""A case's settings as flags, in the groups that `--help` shows."""

from __future__ import annotations

import argparse

from trtlab.base import parsers
from trtlab.case import SETTINGS, SINGULAR, Case

_FUNCTION = "FILE.py:NAME"
_SHAPES = "NAME:DIMS"
# Each group's settings, with what their values are called. A switch has no value.
GROUPS: dict[str, dict[str, str]] = {
    "what to examine": {
        "inputs": "[NAME=]PATH",
        "observed": "[NAME=]PATH",
        "engine": "FILE",
        "deployed": "FILE.onnx",
        "suspect": _FUNCTION,
    },
    "which TensorRT": {
        "via": "COMMAND",
        "forecast": "",
        "library": "NAME",
        "plugins": "FILE",
        "gpu_memory": "KIND",
        "allow_host_code": "",
    },
    "how the engine is built": {
        "trtexec": "FLAGS",
        "precision": "FORMAT",
        "typing": "KIND",
        "calibration": "PATH",
        "tf32": "",
        "workspace": "MIB",
        "optimization_level": "LEVEL",
        "min_shapes": _SHAPES,
        "opt_shapes": _SHAPES,
        "max_shapes": _SHAPES,
    },
    "a PyTorch model and its export": {
        "model_args": "NAME=VALUE",
        "weights": "FILE",
        "exporter": "NAME",
        "exporter_optimizer": "",
        "opset": "VERSION",
        "dynamic_axes": "NAME:AXES",
    },
    "from files to inputs": {
        "preprocess": _FUNCTION,
        "shapes": _SHAPES,
        "seed": "NUMBER",
        "image_fit": "HOW",
        "image_pad": "COLOUR",
        "image_crop": "SHARE",
        "image_resize": "FILTER",
        "image_multiple": "PIXELS",
        "image_scale": "DIVISOR",
        "image_mean": "R,G,B",
        "image_std": "R,G,B",
        "image_order": "ORDER",
    },
    "how outputs are read and judged": {
        "task": "TASK",
        "outputs": "NAMES",
        "postprocess": _FUNCTION,
        "threshold": "SCORE",
        "class_names": "FILE|NAMES",
        "labels": "PATH",
        "metric": "METRIC",
        "atol": "NUMBER",
        "rtol": "NUMBER",
    },
    "the search and the fix": {
        "fix": "",
        "target": "METRIC=VALUE",
        "budget": "BUILDS",
        "time_limit": "SECONDS",
        "timeout": "SECONDS",
    },
    "what is written": {"name": "TITLE", "private": ""},
}
_UNLISTED = "more settings"


def add_case_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Adds a flag for each setting of a case. Returns the group "what is written", for the command to add to."""
    settings = {name: item.metadata for name, item in SETTINGS.items()}
    parser.usage = "%(prog)s MODEL [--input PATH] [--observed PATH] [more flags]"
    parser.add_argument("model", metavar="MODEL", help=settings.pop("model")["about"])
    listed = {name for names in GROUPS.values() for name in names}
    unlisted = {name: name.rpartition("_")[2].upper() for name in settings if name not in listed}
    groups = {}
    for title, names in {**GROUPS, _UNLISTED: unlisted}.items():
        group = groups[title] = parser.add_argument_group(title)
        for name in filter(settings.__contains__, names):
            about = settings[name]["about"].replace("%", "%%")
            if settings[name]["parse"] is parsers.boolean:
                switch = argparse.BooleanOptionalAction if getattr(Case(), name) else "store_true"
                group.add_argument(flag(name), dest=name, action=switch, default=None, help=about)
            else:
                action = "append" if settings[name]["many"] else "store"
                group.add_argument(flag(name), dest=name, action=action, metavar=names[name], help=about)
    return groups["what is written"]


def flag(name: str) -> str:
    """Returns the flag of a setting, such as --input for `inputs`."""
    return "--" + SINGULAR.get(name, name).replace("_", "-")
