"""A form that starts a new case, and saves it as YAML for `trtlab batch`."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import yaml
from IPython.display import display
from markupsafe import escape

from trtlab.base import parsers
from trtlab.base.files import safe_name, write_text
from trtlab.case import SETTINGS, Case
from trtlab.errors import InputError
from trtlab.jupyter.start import with_path_hint
from trtlab.report.html import section
from trtlab.report.wording import as_settings
from trtlab.result import Result
from trtlab.storage import store
from trtlab.workflow.api import investigate

_MAIN = ("name", "model", "inputs", "observed", "engine", "via", "trtexec", "precision", "fix")
_WRAPPED = "white-space:pre-wrap;overflow-wrap:anywhere;line-height:1.5"
_FIELD = {"style": {"description_width": "140px"}, "layout": {"width": "760px", "max_width": "98%"}}


def case_form() -> CaseForm:
    """Returns a form that runs a new case or saves it as YAML. To see it, make it a cell's last expression."""
    return CaseForm()


class CaseForm(widgets.VBox):
    """A field for each setting, with Save and Run. After a run, `result` holds what it found."""

    def __init__(self) -> None:
        self.result: Result | None = None
        self.entries = {name: _entry(name, item.metadata) for name, item in SETTINGS.items()}
        self.file = widgets.Text("case.yaml", description="save as", **_FIELD)
        self.save_button = widgets.Button(description="Save")
        self.run_button = widgets.Button(description="Run", button_style="primary")
        self.message, self._shown = widgets.HTML(), widgets.Output()
        main = [self.entries[name] for name in _MAIN]
        others = widgets.VBox([entry for name, entry in self.entries.items() if name not in _MAIN])
        more = widgets.Accordion([others], titles=["More settings"])
        buttons = widgets.HBox([self.save_button, self.run_button])
        super().__init__([*main, more, self.file, buttons, self.message, self._shown])
        self.save_button.on_click(lambda _: self._attempt(self._save))
        self.run_button.on_click(lambda _: self._attempt(self._run))

    def values(self) -> dict[str, Any]:
        """Returns the settings as they were typed. A checkbox that was left as it was gives None."""
        return {name: _typed_in(name, entry) for name, entry in self.entries.items()}

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        note = section("note", text=f"In JupyterLab this is a form for a new case: {', '.join(_MAIN)} and more.")
        return {**super()._repr_mimebundle_(**options), "text/plain": "trtlab case form", "text/html": note.html}

    def _attempt(self, action: Callable[[], str]) -> None:
        self._tell("Working…")
        try:
            self._tell(action())
        except (InputError, OSError) as error:
            self._tell(as_settings(with_path_hint(error)))
        except KeyboardInterrupt:
            self._tell("Interrupted.")
        except Exception as error:  # a button's callback has no cell to show it in
            self._tell(f"This is a defect in trtlab, and no verdict on your model. {type(error).__name__}: {error}")

    def _tell(self, text: str) -> None:
        self.message.value = f'<div class="tex2jax_ignore mathjax_ignore" style="{_WRAPPED}">{escape(text)}</div>'

    def _save(self) -> str:
        case, path = Case.of(self.values()), Path(self.file.value.strip()).expanduser()
        if path.exists():
            raise InputError(f"{path} exists, and is not overwritten. Choose another name.")
        # Paths in a case file start at its own folder.
        moved = case.relative_to(Path(os.path.relpath(Path.cwd(), path.absolute().parent)), home=Path())
        document = {"cases": [{"name": case.title, **moved.to_dict()}]}
        write_text(path, yaml.safe_dump(document, sort_keys=False, allow_unicode=True))
        words = ["trtlab", "batch", str(path.absolute()), "--out", "results"]
        return f"Saved {path}. Run it with:\n{(subprocess.list2cmdline if os.name == 'nt' else shlex.join)(words)}"

    def _run(self) -> str:
        self.result, problem = None, None
        self._shown.clear_output()
        out = _folder_for(Case.of(self.values()))
        with self._shown:  # which would swallow an error, so it is carried out of the block
            try:
                self.result = investigate(**self.values(), out=out)
                display(self.result)
            except (Exception, KeyboardInterrupt) as error:
                problem = error
        if problem:
            raise problem
        return f"The report is {out / 'report.html'}."


def _folder_for(case: Case) -> Path:
    """Returns a result folder for the case. It reuses one only if that holds a case of the same name."""
    folder, number = Path("results", safe_name(case.title)), 1
    while (folder / store.RESULT).exists() and not (case.name and _name_in(folder) == case.name):
        number += 1
        folder = Path("results", f"{safe_name(case.title)}-{number}")
    return folder


def _name_in(folder: Path) -> str | None:
    try:
        return store.load(folder, tensors=False).case.get("name")
    except InputError:
        return None


def _typed_in(name: str, entry: widgets.Widget) -> Any:
    if isinstance(entry, widgets.Checkbox) and entry.value == getattr(Case(), name):
        return None
    if isinstance(entry, widgets.Textarea):
        return [line.strip() for line in entry.value.splitlines() if line.strip()]
    return entry.value.strip() if isinstance(entry, widgets.Text) else entry.value


def _entry(name: str, about: Any) -> widgets.Widget:
    if about["parse"] is parsers.boolean:
        return widgets.Checkbox(getattr(Case(), name), description=f"{name}: {about['about']}", **_FIELD)
    if about["many"]:
        return widgets.Textarea(description=name, placeholder=f"{about['about']} (one to a line)", rows=2, **_FIELD)
    return widgets.Text(description=name, placeholder=about["about"], **_FIELD)
