"""The code that trtlab prints for a mistake in preparing a picture runs, and gives the right tensor."""

import itertools
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from graphs import saved, segmenter
from PIL import Image
from planted import NoGpu, investigate

from trtlab.base.bundled import DATA
from trtlab.base.filters import FILTERS
from trtlab.diagnose.caller.mistakes.normalisation import IMAGENET, UNIT
from trtlab.diagnose.caller.mistakes.resize_code import cpp_code, python_code
from trtlab.feed.geometry import ROUNDINGS, Geometry
from trtlab.report.console import describe

PHOTO = np.ascontiguousarray(np.asarray(Image.open(DATA / "images/galaxies.png"))[:83, :127])
# Neither is square, so that width and height cannot change places unseen. One shrinks the photograph, one enlarges it.
SIZES = ((48, 34), (150, 190))
FRAMES = [
    {"fit": "letterbox"},
    {"fit": "letterbox", "pad": (10.0, 120.0, 250.0)},
    {"fit": "letterbox-corner", "pad": (0.0,)},
    {"fit": "crop"},
    {"fit": "crop", "share": 0.875},
]
GEOMETRIES = [Geometry(filter=name) for name in FILTERS] + [
    Geometry(filter="opencv-bilinear", rounding=rounding, **frame) for frame in FRAMES for rounding in ROUNDINGS
]
OPENCV = Path("/usr/include/opencv4")


def run_python(code, **names):
    names |= {"np": np, "cv2": cv2, "torch": torch, "F": torch.nn.functional, "Image": Image}
    exec(code, names)
    return names


def run_cpp(snippets, folder):
    """What each snippet makes of the photograph as `image`, at each of the sizes. One program holds them all."""
    if not (OPENCV.is_dir() and shutil.which("g++")):
        pytest.skip("needs g++ and OpenCV's headers")
    steps = ",\n".join(f"[](cv::Mat& image, int height, int width) {{\n{code}\n}}" for code in snippets)
    sizes = ", ".join(f"cv::Size({width}, {height})" for height, width in SIZES)
    (folder / "main.cpp").write_text(f"""#include <cstdio>
        #include <opencv2/imgproc.hpp>
        void (*steps[])(cv::Mat&, int, int) = {{{steps}}};
        int main() {{
          cv::Mat photo({PHOTO.shape[0]}, {PHOTO.shape[1]}, CV_8UC3);
          std::fread(photo.data, 3, photo.total(), stdin);
          for (auto step : steps) for (cv::Size size : {{{sizes}}}) {{
            cv::Mat image = photo.clone();
            step(image, size.height, size.width);
            image.convertTo(image, CV_32F);
            float shape[] = {{float(image.rows), float(image.cols)}};
            std::fwrite(shape, 4, 2, stdout);
            std::fwrite(image.data, 12, image.total(), stdout);
          }}
        }}""")
    command = ["g++", "main.cpp", f"-I{OPENCV}", "-lopencv_imgproc", "-lopencv_core", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    values = np.frombuffer(subprocess.check_output([folder / "main"], input=PHOTO.tobytes()), np.float32)
    while values.size:
        rows, columns = values[:2].astype(int)
        image, values = np.split(values[2:], [rows * columns * 3])
        yield image.reshape(rows, columns, 3)


def is_made_by(geometry, size, image):
    """To a grey level. cv::warpAffine places pixels to a 32nd, which costs a few levels at a sharp edge."""
    right = geometry.apply(PHOTO, size)
    levels = 5 if FILTERS[geometry.filter].kernel in ("shifted", "ends") else 1
    return image.shape == right.shape and np.abs(image - right).max() <= levels


def test_the_python_for_each_filter_and_frame_gives_the_right_picture():
    def made(geometry, size):
        return run_python(python_code(geometry), image=PHOTO, height=size[0], width=size[1])["image"]

    assert [case for case in itertools.product(GEOMETRIES, SIZES) if not is_made_by(*case, made(*case))] == []


def test_the_cpp_for_each_filter_and_frame_gives_the_right_picture(tmp_path):
    made = zip(itertools.product(GEOMETRIES, SIZES), run_cpp(map(cpp_code, GEOMETRIES), tmp_path), strict=True)
    assert [case for case, image in made if not is_made_by(*case, image)] == []


@pytest.mark.parametrize("normalisation", [UNIT, IMAGENET], ids=["unit", "imagenet"])
def test_the_code_for_a_normalisation_gives_the_right_values(tmp_path, normalisation):
    right = normalisation.apply(PHOTO.astype(np.float32))
    np.testing.assert_allclose(run_python(normalisation.code("Python"), pixel=PHOTO)["x"], right, atol=1e-5)
    each_value = f"""image.convertTo(image, CV_32F);
        for (auto& values : cv::Mat3f(image)) for (int c = 0; c < 3; ++c) {{
          float pixel = values[c], &x = values[c];
          {normalisation.code("C++")}
        }}"""
    np.testing.assert_allclose(next(run_cpp([each_value], tmp_path)), right, atol=1e-5)


def test_the_printed_correction_of_a_stretched_photograph_letterboxes_it(tmp_path):
    Image.fromarray(PHOTO).save(photo := tmp_path / "photo.png")
    model = saved(segmenter((1, 3, *SIZES[0])), tmp_path)
    settings = {"image_resize": "opencv-bilinear"}
    stretched = investigate(model, photo, NoGpu(), image_fit="stretch", **settings).tensors[0, "reference"]
    result = investigate(model, photo, NoGpu(), observed=stretched, image_fit="letterbox", **settings)
    assert result.cause.id == "input-geometry"
    printed = describe(result).partition("  Python   ")[2].partition("\n  C++")[0].replace("\n" + " " * 11, "\n")
    image = run_python(printed, image=PHOTO, height=SIZES[0][0], width=SIZES[0][1])["image"]
    np.testing.assert_allclose(image.transpose(2, 0, 1)[None] / 255, result.tensors[0, "input"]["x"], atol=1.01 / 255)
