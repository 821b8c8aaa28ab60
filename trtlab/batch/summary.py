"""What a batch found, and how that differs from an earlier batch."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from trtlab.errors import InputError
from trtlab.formats.text import read_text
from trtlab.storage.plain_json import from_json

SUMMARY = "batch.json"
FORMAT = 1
_WRONG = {"match": False, "rounding": False, "mismatch": True, "failure": True}
# By whether the case was wrong, and whether it is.
_KINDS_OF_CHANGE: dict[object, str] = {(True, False): "better", (False, True): "worse"}


@dataclass
class Row:
    """One case's line in the index."""

    name: str
    group: str
    axes: dict[str, str]
    folder: str
    # A verdict; or `error` for a case that could not be run, or `waiting`.
    verdict: str = "waiting"
    summary: str = ""
    stage: str | None = None
    cause: str | None = None
    culprit: str | None = None
    error: float | None = None
    page: str | None = None
    thumbnail: str | None = None
    seconds: float = 0.0
    environment: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    resumed: bool = False

    @property
    def state(self) -> str:
        """The verdict, with its cause if it is a fault."""
        if self.cause and _WRONG.get(self.verdict):
            return f"{self.verdict} ({self.cause})"
        return self.verdict

    @property
    def tensorrt(self) -> str | None:
        """The release and the GPU that the case was judged on, as far as they are known."""
        if "TensorRT" not in self.environment:
            return None
        return " on ".join(self.environment[key] for key in ("TensorRT", "GPU") if key in self.environment)

    @property
    def reason(self) -> list[str]:
        """The summary and what is known of the fault, in lines. Many CI servers show no more than these."""
        details = {"Stage": self.stage, "Cause": self.cause, "Culprit": self.culprit, "Page": self.page}
        lines = [f"{name}: {text}" for name, text in details.items() if text]
        return [f"{self.verdict}: {self.summary}", *lines]


@dataclass(frozen=True)
class Change:
    """A case whose state is not the baseline's."""

    name: str
    # better, worse, changed, new or gone
    kind: str
    before: str | None
    after: str | None


@dataclass
class Batch:
    """What batch.json holds."""

    rows: list[Row]
    changes: list[Change] | None = None
    baseline_tensorrt: str | None = None
    format: int = FORMAT
    # Whether a case counts against the batch only if the baseline did not have it in the same state.
    only_regressions: bool = False

    def is_excused(self, row: Row) -> bool:
        """Returns whether the case does not count, since it is as it was in the baseline."""
        return self.only_regressions and all(change.name != row.name for change in self.changes or [])

    @property
    def tensorrt(self) -> str | None:
        """The release and the GPU, if all cases that ran have the same."""
        used = {row.tensorrt for row in self.rows if row.verdict not in ("waiting", "error")}
        return used.pop() if len(used) == 1 else None

    @property
    def exit_status(self) -> int:
        """1 if any case has a fault, else 2 if one could not run, else 3 if one has no verdict, else 0."""
        verdicts = {row.verdict for row in self.rows if not self.is_excused(row)}
        if verdicts & {"mismatch", "failure"}:
            return 1
        if "error" in verdicts:
            return 2
        return 3 if "incomplete" in verdicts else 0


def read_batch(folder: Path) -> Batch:
    """Returns the batch that was written into that folder. Raises InputError if there is none."""
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} holds no {SUMMARY}. Name the --out folder of an earlier batch.")
    try:
        batch: Batch = from_json(Batch, json.loads(read_text(folder / SUMMARY)))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(f"{folder / SUMMARY} is damaged. Run that batch again.") from None
    if batch.format > FORMAT:
        raise InputError(f"{folder} was written by a newer trtlab. Upgrade trtlab.")
    return batch


def changes_since(baseline: Batch, batch: Batch) -> list[Change]:
    """Returns the cases that differ from the baseline. One that lacks a verdict is `changed`, never `worse`."""
    before = {row.name: row for row in baseline.rows}
    changes = []
    for row in batch.rows:
        old = before.pop(row.name, None)
        if old is None:
            changes.append(Change(row.name, "new", None, row.state))
        elif row.verdict != "waiting" and old.state != row.state:
            was_wrong = _WRONG.get(old.verdict)
            is_wrong = _WRONG.get(row.verdict)
            if was_wrong is False and is_wrong is False:
                continue
            kind = _KINDS_OF_CHANGE.get((was_wrong, is_wrong), "changed")
            changes.append(Change(row.name, kind, old.state, row.state))
    return changes + [Change(row.name, "gone", row.state, None) for row in before.values()]
