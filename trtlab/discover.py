"""Finds the modules of a package that each add one cause, mistake or fix."""

import functools
import importlib
import pkgutil
from types import ModuleType


@functools.cache
def modules_of(package: str) -> list[ModuleType]:
    """In the order of their `ORDER`."""
    names = [item.name for item in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    return sorted((importlib.import_module(f"{package}.{name}") for name in names), key=lambda module: module.ORDER)
