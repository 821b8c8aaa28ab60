"""The manual's links lead somewhere, and its commands have only flags that exist."""

import functools
import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from trtlab.cli.parser import parse

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "data/README.md",
    ROOT / "reports/README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())


def prose(path):
    return FENCED.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, path):
    name, _, anchor = link.partition("#")
    target = path.parent / name if name else path
    return target.exists() and (not anchor or anchor in anchors(target))


@functools.cache
def flags_in_help(command):
    with redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
        parse([command, "--help"])
    return set(re.findall(r"--[\w-]+", text.getvalue()))


@every_page
def test_relative_links_and_their_anchors_resolve(path):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(path))
    assert [link for link in links if not resolves(link, path)] == []


@every_page
def test_commands_have_only_flags_that_exist(path):
    code = "\n".join(FENCED.findall(path.read_text(encoding="utf-8"))).replace("\\\n", " ")
    for line in re.findall(r"^trtlab (.+)", code, re.MULTILINE):
        command, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags_in_help(command), line


def test_the_readme_links_to_every_page():
    assert [path.name for path in PAGES[1:] if f"({path.relative_to(ROOT).as_posix()}" not in prose(PAGES[0])] == []
