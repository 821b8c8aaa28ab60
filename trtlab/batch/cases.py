"""Reads CASES.yaml into jobs: defaults applied, and every matrix spread out."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtlab.base import limits, parsers
from trtlab.base.files import check_exists, safe_name
from trtlab.base.scrub import folders_in
from trtlab.case import setting_name
from trtlab.errors import InputError
from trtlab.formats.yaml_file import read_yaml

_ARGUMENT = "model_args."


@dataclass(frozen=True)
class Job:
    """One case of a batch. Its values are validated only when it runs, so that a broken one stops no other."""

    name: str
    values: dict[str, Any]
    # Where its relative paths start.
    base: Path
    group: str
    axes: dict[str, str]

    @property
    def is_private(self) -> bool:
        """Whether the case is private. A value that cannot be read counts as yes."""
        try:
            return self.values.get("private") is not None and parsers.boolean(self.values["private"])
        except ValueError:
            return True

    @property
    def public_name(self) -> str:
        """The name that the index shows: an alias if the case is private."""
        return alias(self.name) if self.is_private else self.name

    @property
    def folder(self) -> str:
        """The name of its result folder. It is the same in every batch, and no two names share one."""
        name = short = self.public_name
        for folder in folders_in(self.axes):  # the index links to it, and shows no paths
            short = short.replace(folder, "")
        plain = safe_name(short).lower()
        if plain == name and "." not in plain:
            return plain
        digest = hashlib.sha256(name.encode()).hexdigest()
        return f"{plain.replace('.', '_')}-{digest[:6]}"


def alias(name: str) -> str:
    """Returns the alias of a private name. It never changes, so a baseline still finds the case."""
    return f"private-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def read_jobs(path: Path) -> list[Job]:
    """Returns the jobs of a case file, one for each combination in each case's matrix.

    Raises InputError if the file is malformed. A bad setting is reported only when its case runs.
    """
    check_exists(path)
    document = read_yaml(path)
    if not isinstance(document, dict) or not isinstance(document.get("cases"), list) or not document["cases"]:
        raise InputError(f"{path} has no list under `cases:`. Give each case a `- name:` and a `model:`.")
    unknown = [key for key in document if key not in ("cases", "defaults", "matrix")]
    if unknown:
        raise InputError(f"{path} has the key {unknown[0]}, and only cases, defaults and matrix belong there.")
    defaults = _mapping(document.get("defaults"), f"defaults in {path}")
    matrix = _mapping(document.get("matrix"), f"matrix in {path}")
    jobs: list[Job] = []
    for number, entry in enumerate(document["cases"], 1):
        own = dict(_mapping(entry, f"Case {number} in {path}"))
        axes = matrix | _mapping(own.pop("matrix", None), f"The matrix of case {number} in {path}")
        if not all(isinstance(values, list) and values for values in axes.values()):
            raise InputError(f"The matrix of case {number} in {path} needs a list for each key, as in opset: [17, 21].")
        if len(jobs) + math.prod(map(len, axes.values())) > limits.BATCH_CASES:
            raise InputError(f"{path} spreads out to more than {limits.BATCH_CASES:,} cases. Split it.")
        jobs += _spread(_merged(defaults, own), axes, f"case-{number}", path.parent)
    for name, count in Counter(job.name for job in jobs).items():
        if count > 1:
            raise InputError(f"{path} has two cases named {name}. Give each its own name.")
    return jobs


def _spread(values: dict[str, Any], matrix: dict[Any, Any], fallback: str, base: Path) -> Iterator[Job]:
    """Yields a job for each combination in the matrix. `fallback` names a case that has no name."""
    group = str(values.get("name") or fallback)
    for combination in itertools.product(*matrix.values()):
        chosen = values
        axes = {}
        for key, value in zip(map(str, matrix), combination, strict=True):
            argument = key.removeprefix(_ARGUMENT)
            setting = {key: value} if argument == key else {"model_args": {argument: value}}
            chosen = _merged(chosen, setting)
            axes[argument] = str(value)
        name = " ".join([group, *(f"{key}={value}" for key, value in axes.items())])
        yield Job(name, {**chosen, "name": name}, base, group, axes)


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of `under`, replaced by those of `over`. Factory arguments merge one by one."""
    merged: dict[str, Any] = {}
    for key, value in [*under.items(), *over.items()]:
        try:
            name = setting_name(key)
            if name == "model_args" and name in merged:
                merged[name] = parsers.arguments(merged[name]) | parsers.arguments(value)
            else:
                merged[name] = value
        except (InputError, ValueError):
            merged[key] = value  # the case reports it when it runs
    return merged


def _mapping(value: Any, what: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{what} is not a mapping. Write it as `key: value` lines.")
    return value or {}
