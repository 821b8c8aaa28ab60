"""Builds the kinds of engine file that users have and trtlab never makes. It runs in the Python that has TensorRT."""

import importlib
import importlib.util
import shlex
import subprocess
import sys
from pathlib import Path


def special_engine(python, model, kind):
    """`kind` is profiles, stripped or refittable. Returns the file's path."""
    plan = Path(model).with_name(f"{kind}.engine")
    subprocess.run([*shlex.split(python), __file__, model, kind, plan], check=True, timeout=300)
    return plan


def build(model, kind, plan):
    trt = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx")
    logger = trt.Logger()
    builder = trt.Builder(logger)
    flags = trt.NetworkDefinitionCreationFlag
    network = builder.create_network(1 << int(getattr(flags, "STRONGLY_TYPED", None) or flags.EXPLICIT_BATCH))
    parser, config = trt.OnnxParser(network, logger), builder.create_builder_config()
    assert parser.parse_from_file(model)
    config.set_tactic_sources(0)
    config.builder_optimization_level = 1
    for low, high in [(32, 40), (8, 20), (16, 16)] if kind == "profiles" else ():
        profile = builder.create_optimization_profile()
        profile.set_shape("x", (1, 3, low, low), (1, 3, high, high), (1, 3, high, high))
        config.add_optimization_profile(profile)
    for name in {"stripped": ["REFIT", "STRIP_PLAN"], "refittable": ["REFIT"]}.get(kind, ()):
        config.set_flag(getattr(trt.BuilderFlag, name))
    Path(plan).write_bytes(builder.build_serialized_network(network, config))


if __name__ == "__main__":
    build(*sys.argv[1:])
