import dataclasses
import json
import types
import typing

from trtlab import Result
from trtlab.report.privacy import anonymous
from trtlab.storage.store import stored_form

# Text that trtlab writes itself, from operators, numbers and versions. To add a field here is to publish it.
PUBLIC = {
    "Answer": {"text"},
    # Where `without_names` is empty, `summary` takes its place.
    "Cause": {"id", "without_names", "correction"},
    "Comparison": {"problem"},
    "Culprit": {"op", "attributes", "cause", "pattern", "computed", "kind"},
    "DatasetScores": {"metric", "values", "words", "intervals", "losses"},
    "Effect": {"task", "summary"},
    "Fix": {"summary", "file", "settings", "checks", "tried"},
    "Installation": {"backend", "environment"},
    "LayerCost": {"op"},
    "Link": {"backend", "overall", "harm"},
    "Numerics": {"format"},
    "OwnWords": {"summary", "caveats"},
    "QuantizationLoss": {"metric", "values"},
    "Reproducer": {"addressee", "discloses", "commands", "ticket"},
    "Result": {"labels", "experiments", "environment", "seconds"},
    "Timing": {"label"},
}


def filled(kind, mark):
    """A value of that type in which each text says which field it lies in."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        hints = {name: hint for name, hint in typing.get_type_hints(kind).items() if name not in ("tensors", "folder")}
        names = [item.name for item in dataclasses.fields(kind) if item.name in hints]
        return kind(**{name: filled(hints[name], f"<{kind.__name__}.{name}>") for name in names})
    if origin in (types.UnionType, typing.Union):
        return filled(parts[0], mark)
    if origin is typing.Literal:
        return parts[0]
    if origin is list:
        return [filled(parts[0], mark)]
    if origin is dict:
        return {mark: filled(parts[1], mark)}
    return mark if kind in (str, typing.Any) else kind()


def test_only_listed_fields_reach_a_private_page():
    text = json.dumps(stored_form(anonymous(filled(Result, ""))))
    leaked = {part.partition(">")[0] for part in text.split("<")[1:]}
    assert leaked == {f"{kind}.{name}" for kind, names in PUBLIC.items() for name in names}
