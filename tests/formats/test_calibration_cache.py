import pytest

from trtlab.errors import InputError
from trtlab.formats.calibration_cache import Cache, read_cache
from trtlab.formats.trtexec_flags import read_command
from trtlab.targets.tensorrt.agent import cache_release

TEXT = "TRT-100300-EntropyCalibration2\ninput:0: 3e000000\n(Unnamed Layer* 3) [Shuffle]_output: 3f400000\n"
CACHE = Cache({"input:0": 0.125, "(Unnamed Layer* 3) [Shuffle]_output": 0.75}, "EntropyCalibration2", 100300)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.strip().encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", " \n\n").encode("utf-8-sig"),
        TEXT.replace("3e", "3E").encode(),
        (TEXT + "dead: 0\nmasked: 7f800000\ninput:0: 3e000000\n").encode(),
    ],
)
def test_a_cache_reads_alike_however_it_was_saved(tmp_path, data):
    (tmp_path / "c").write_bytes(data)
    assert read_cache(tmp_path / "c") == CACHE and CACHE.text() == TEXT


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT[:-4], "Line 3 .* cut short"),
        (TEXT + "input:0: 3f000000", "second scale"),
        (TEXT + TEXT, "Line 4"),
        (TEXT.replace("3e000000", "0.125"), "Line 2"),
        (TEXT.partition("\n")[0], "holds no scale"),
        ("input 1.0\nconv 4.5\n", "no calibration cache"),
    ],
)
def test_a_cache_that_would_be_misread_is_refused(tmp_path, text, words):
    (tmp_path / "c").write_text(text)
    with pytest.raises(InputError, match=words):
        read_cache(tmp_path / "c")


def test_a_log_from_another_machine_finds_the_cache_beside_it(tmp_path):
    (tmp_path / "my.cache").write_text(TEXT)
    (tmp_path / "build.bat").write_text(r"trtexec.exe --onnx=m.onnx --int8 --calib=D:\models\my.cache")
    assert read_command(str(tmp_path / "build.bat")).cache == str(tmp_path / "my.cache")


def test_the_release_in_a_header():
    assert [cache_release(release) for release in ((8, 6, 1, 6), (8, 5, 2), (10, 3))] == [8601, 8502, 100300]
