"""YAML as plain data: no tags, no repeated keys, and no aliases that expand without bound."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats.text import read_text


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them: in YAML 1.1, 1e-5 is text, 017 is 15 and 1:30 is 90."""


_INT, _FLOAT, _DATE = (f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "timestamp"))
_Loader.yaml_implicit_resolvers = {
    start: [entry for entry in entries if entry[0] not in (_INT, _FLOAT, _DATE)]
    for start, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_INT, re.compile(r"[-+]?(0|[1-9][0-9]*)$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    _FLOAT,
    re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)$"),
    list("-+.0123456789"),
)


def read_yaml(path: Path, as_text: bool = False) -> Any:
    """Returns the file's data. Raises InputError if it is not plain YAML.

    With `as_text` every value stays as it is spelt, also `no` and `null`.
    """
    return parse_yaml(read_text(path, limits.YAML_FILE_BYTES), path, as_text)


def parse_yaml(text: str, path: Path, as_text: bool = False) -> Any:
    """Returns the data in a text that came from `path`, as `read_yaml` does."""
    try:
        _check_tokens(text, path)
        _check_tree(yaml.compose(text, _Loader), path)
        return yaml.load(text, yaml.BaseLoader if as_text else _Loader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}," if mark else ""
        raise InputError(
            f"{path}{where} is not valid YAML: {getattr(error, 'problem', None) or error}. "
            "Indent with spaces, and put paths with backslashes in single quotes."
        ) from None


def _check_tokens(text: str, path: Path) -> None:
    """Raises InputError for a tag, or for nesting that is too deep."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.NESTING:
            raise InputError(f"{path} is nested more than {limits.NESTING} deep. Flatten it.")
        tag = getattr(event, "tag", None)
        if tag and event.start_mark:
            raise InputError(f"{path}, line {event.start_mark.line + 1}, has the tag {tag}. Use plain values.")


def _check_tree(root: yaml.Node | None, path: Path) -> None:
    """Raises InputError for a repeated key, or for aliases that expand too far."""
    pending, seen = [root], 0
    while pending:
        node = pending.pop()
        seen += 1
        if seen + len(pending) > limits.YAML_VALUES:
            raise InputError(f"{path} expands to more than {limits.YAML_VALUES:,} values. Use fewer aliases.")
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in keys:
                        raise InputError(f"{path}, line {key.start_mark.line + 1}, repeats {key.value}. Keep one.")
                    keys.add(key.value)
                pending += [key, value]
