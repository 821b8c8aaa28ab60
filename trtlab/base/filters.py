"""The ways in which libraries resize a picture, by the names that `image_resize` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Filter:
    """One way of resizing."""

    words: str
    # The call that does it, for a correction.
    call: str
    kernel: str
    # On bytes, so that every pixel is rounded to a whole number.
    rounds: bool = True


def _pillow(kernel: str) -> Filter:
    words = f"Pillow's {'' if kernel == 'nearest' else 'antialiased '}{kernel} filter"
    return Filter(words, f"image.resize(size, Image.Resampling.{kernel.upper()})", f"pillow-{kernel}")


def _opencv(kernel: str, flag: str) -> Filter:
    words = f"OpenCV's INTER_{flag} ({kernel}{', with no antialiasing' if kernel.startswith('bi') else ''})"
    return Filter(words, f"cv2.resize(image, size, interpolation=cv2.INTER_{flag})", kernel)


def _torch(words: str, arguments: str, kernel: str) -> Filter:
    return Filter(f"PyTorch's {words}", f"F.interpolate(image, size, {arguments})", kernel, rounds=False)


_SHIFTED = "a bilinear filter that is shifted by half a pixel, as in cv2.warpAffine and TensorFlow 1"
FILTERS = {
    **{f"pillow-{kernel}": _pillow(kernel) for kernel in ("bilinear", "bicubic", "nearest", "box", "lanczos")},
    "opencv-bilinear": _opencv("bilinear", "LINEAR"),
    "opencv-nearest": _opencv("nearest", "NEAREST"),
    "opencv-bicubic": _opencv("bicubic", "CUBIC"),
    "opencv-area": _opencv("area", "AREA"),
    "torch-antialias": _torch("antialiased bilinear filter", "mode='bilinear', antialias=True", "pillow-bilinear"),
    "torch-antialias-bicubic": _torch("antialiased bicubic filter", "mode='bicubic', antialias=True", "pillow-bicubic"),
    "torch-bilinear": _torch("bilinear filter, with no antialiasing", "mode='bilinear'", "bilinear"),
    "torch-bicubic": _torch("bicubic filter, with no antialiasing", "mode='bicubic'", "bicubic"),
    "torch-area": _torch("area filter", "mode='area'", "adaptive"),
    "torch-align-corners": _torch("bilinear filter with align_corners", "mode='bilinear', align_corners=True", "ends"),
    "shifted": Filter(_SHIFTED, "cv2.warpAffine(image, scaling, size)", "shifted"),
    "shifted-float": Filter(_SHIFTED, "tf.compat.v1.image.resize_bilinear(image, size)", "shifted", rounds=False),
}
