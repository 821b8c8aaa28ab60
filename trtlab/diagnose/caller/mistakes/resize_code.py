"""Writes the code that brings a photograph to a model's size, in Python and in C++.

Both take the bytes `image`, of height x width x channels, and the model's `width` and `height`. They replace `image`.
"""

from __future__ import annotations

from trtlab.base.filters import FILTERS, Filter
from trtlab.feed.geometry import Geometry

_OPENCV_FLAGS = {
    "nearest": "NEAREST",
    "bilinear": "LINEAR",
    "bicubic": "CUBIC",
    "area": "AREA",
    "pillow-nearest": "NEAREST_EXACT",
}
# OpenCV lacks these. Each has its reach in pixels, and the weight of a pixel at the distance x.
_KERNELS = {
    "pillow-box": (0.5, "1"),
    "pillow-bilinear": (1, "std::max(1 - x, 0.0)"),
    "pillow-bicubic": (2, "x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0"),
    "pillow-lanczos": (3, "x < 1e-9 ? 1 : 3 * std::sin(CV_PI * x) * std::sin(CV_PI * x / 3) / std::pow(CV_PI * x, 2)"),
}
_RESAMPLE = """\
auto resample = [](const cv::Mat& given, int columns) {{  // OpenCV lacks this filter. The result is transposed.
  cv::Mat in, out = cv::Mat::zeros(columns, given.rows, CV_32FC(given.channels()));
  cv::Mat(given.t()).convertTo(in, CV_32F);
  for (int i = 0; i < columns; ++i) {{
    double step = double(in.rows) / columns, total = 0;
    {window}
    for (int j = std::max(first, 0); j < std::min(end, in.rows); ++j) {{
      double {weight};
      out.row(i) += weight * in.row(j), total += weight;
    }}
    out.row(i) /= total;
  }}
  out.convertTo(out, given.depth());
  return out;
}};
image = resample(resample(image, newW), newH);"""


def python_code(geometry: Geometry) -> str:
    """Returns the Python that applies the geometry."""
    lines = ["h, w = image.shape[:2]"]
    if geometry.fit == "stretch":
        lines.append("new_w, new_h = width, height")
    else:
        whole = "round({} * scale)" if geometry.rounding[0] else "int({} * scale + 1e-6)"
        lines.append(f"scale = {'min' if geometry.pads else 'max'}(width / w, height / h){_share(geometry)}")
        lines.append(f"new_w, new_h = {whole.format('w')}, {whole.format('h')}")
    lines.append(FILTERS[geometry.filter].code)
    half = "round(({} - {}) / 2)" if geometry.rounding[1] else "({} - {}) // 2"
    if geometry.fit == "crop":
        lines.append(f"left, top = {half.format('new_w', 'width')}, {half.format('new_h', 'height')}")
        lines.append("image = image[top : top + height, left : left + width]")
    elif geometry.pads:
        corner = f"{half.format('width', 'new_w')}, {half.format('height', 'new_h')}"
        lines.append(f"left, top = {corner if geometry.fit == 'letterbox' else '0, 0'}")
        lines.append(f"padded = np.full((height, width, *image.shape[2:]), [{geometry.colour}], image.dtype)")
        lines += ["padded[top : top + new_h, left : left + new_w] = image", "image = padded"]
    return "\n".join(lines)


def cpp_code(geometry: Geometry) -> str:
    """Returns the C++ that applies the geometry, with OpenCV."""
    lines = ["double w = image.cols, h = image.rows;"]
    if geometry.fit == "stretch":
        lines.append("int newW = width, newH = height;")
    else:
        whole = "cvRound({} * scale)" if geometry.rounding[0] else "int({} * scale + 1e-6)"
        lines.append(
            f"double scale = std::{'min' if geometry.pads else 'max'}(width / w, height / h){_share(geometry)};"
        )
        lines.append(f"int newW = {whole.format('w')}, newH = {whole.format('h')};")
    chosen = FILTERS[geometry.filter]
    if not chosen.rounds:
        lines.append("image.convertTo(image, CV_32F);")
    lines.append(_cpp_resize(chosen))
    half = "cvRound(({} - {}) / 2.0)" if geometry.rounding[1] else "({} - {}) / 2"
    if geometry.fit == "crop":
        corner = f"{half.format('newW', 'width')}, {half.format('newH', 'height')}"
        lines.append(f"image = image(cv::Rect({corner}, width, height)).clone();")
    elif geometry.pads:
        left, top = half.format("width", "newW"), half.format("height", "newH")
        lines.append(f"int left = {left}, top = {top};" if geometry.fit == "letterbox" else "int left = 0, top = 0;")
        colour = f"cv::Scalar{'' if ',' in geometry.colour else '::all'}({geometry.colour})"
        margins = "top, height - newH - top, left, width - newW - left"
        lines.append(f"cv::copyMakeBorder(image, image, {margins}, cv::BORDER_CONSTANT, {colour});")
    return "\n".join(lines)


def _share(geometry: Geometry) -> str:
    return f" / {geometry.share:.10g}" if geometry.fit == "crop" and geometry.share != 1 else ""


def _cpp_resize(chosen: Filter) -> str:
    if chosen.kernel in _OPENCV_FLAGS:
        return f"cv::resize(image, image, cv::Size(newW, newH), 0, 0, cv::INTER_{_OPENCV_FLAGS[chosen.kernel]});"
    if chosen.kernel in ("shifted", "ends"):
        across, down = ("newW / w", "newH / h")
        if chosen.kernel == "ends":
            across, down = ("(newW - 1) / (w - 1)", "(newH - 1) / (h - 1)")
        scaling = f"cv::Matx23d({across}, 0, 0, 0, {down}, 0)"
        return f"cv::warpAffine(image, image, {scaling}, cv::Size(newW, newH), cv::INTER_LINEAR, cv::BORDER_REPLICATE);"
    if chosen.kernel == "adaptive":
        window = "int first = i * in.rows / columns, end = ((i + 1) * in.rows + columns - 1) / columns;"
        return _RESAMPLE.format(window=window, weight="weight = 1")
    reach, weight = _KERNELS[chosen.kernel]
    window = (
        "double centre = (i + 0.5) * step, spread = std::max(step, 1.0);\n"
        f"    int first = centre - {reach} * spread + 0.5, end = centre + {reach} * spread + 0.5;"
    )
    return _RESAMPLE.format(window=window, weight=f"x = std::abs(j + 0.5 - centre) / spread, weight = {weight}")
