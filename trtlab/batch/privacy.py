"""Keeps a private case's name and error messages out of a batch's index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtlab.batch.cases import Job, alias
from trtlab.batch.summary import Batch, Row
from trtlab.errors import InputError
from trtlab.storage import store


def without_error_text(row: Row) -> Row:
    """Returns the row without the words of its error, which may name the user's files and tensors."""
    summary = "The case could not be run. It is private, so only the terminal says why."
    return replace(row, summary=summary) if row.verdict == "error" else row


def with_aliases(baseline: Batch, folder: Path, jobs: Sequence[Job]) -> Batch:
    """Returns the baseline with an alias for each private case, which may have been public at the time."""
    private = {job.name for job in jobs if job.is_private}
    public = {job.public_name for job in jobs}

    def needs_alias(row: Row) -> bool:
        if row.name in private:
            return True
        return row.name not in public and _private_name(folder / row.folder) == row.name

    rows = [replace(row, name=alias(row.name)) if needs_alias(row) else row for row in baseline.rows]
    return replace(baseline, rows=rows)


def _private_name(folder: Path) -> str | None:
    try:
        result = store.load(folder, tensors=False)
    except InputError:
        return None
    return result.name if result.case.get("private") else None
