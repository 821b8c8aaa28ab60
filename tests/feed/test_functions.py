import sys

import pytest

from trtlab.base import parsers as parse
from trtlab.errors import InputError
from trtlab.feed.functions import load_function


def test_a_function_from_a_file_imports_its_neighbours_and_sees_no_flags(tmp_path):
    (tmp_path / "factor_beside_steps.py").write_text("FACTOR = 3\n")
    (tmp_path / "steps.py").write_text(
        "import argparse\nargparse.ArgumentParser().parse_args()\n"
        "def scale(x):\n    from factor_beside_steps import FACTOR\n    return FACTOR * x\n"
    )
    before = list(sys.path)
    assert load_function(parse.function(f"{tmp_path}/steps.py:scale"), "It", 10)(2) == 6
    assert sys.path == before


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def other(): pass", "no function named f. It has: other"),
        ("def f(:", "SyntaxError"),
        ("def f(): return 1 / 0", "Yours fails: ZeroDivisionError"),
        ("def f(): raise SystemExit(0)", "Yours exits"),
        ("import time\ndef f(): time.sleep(60)", "Yours did not finish"),
    ],
)
def test_a_bad_function_is_an_input_error(tmp_path, source, words):
    (tmp_path / "steps.py").write_text(source)
    with pytest.raises(InputError, match=words):
        load_function(f"{tmp_path}/steps.py:f", "Yours", 1)()


def test_a_function_needs_its_name():
    assert parse.function(len) is len
    with pytest.raises(ValueError, match="steps.py:prepare"):
        parse.function("steps.py")


def test_each_load_gets_its_own_neighbours_as_they_are_now(tmp_path):
    for folder, factor in (("a", 1), ("b", 2), ("b", 3)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "neighbour.py").write_text(f"FACTOR = {factor}")
        (tmp_path / folder / "steps.py").write_text("from neighbour import FACTOR\ndef f(): return FACTOR")
        assert load_function(f"{tmp_path / folder}/steps.py:f", "It", 10)() == factor
