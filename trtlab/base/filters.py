"""The ways in which libraries resize a picture, by the names that `image_resize` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Filter:
    """One way of resizing."""

    words: str
    # The Python that brings the array `image`, of `w` by `h`, to `new_w` by `new_h`, for a correction.
    code: str
    kernel: str
    # On bytes, so that every pixel is rounded to a whole number.
    rounds: bool = True


def _pillow(kernel: str) -> Filter:
    words = f"Pillow's {'' if kernel == 'nearest' else 'antialiased '}{kernel} filter"
    code = f"image = np.asarray(Image.fromarray(image).resize((new_w, new_h), Image.Resampling.{kernel.upper()}))"
    return Filter(words, code, f"pillow-{kernel}")


def _opencv(kernel: str, flag: str) -> Filter:
    words = f"OpenCV's INTER_{flag} ({kernel}{', with no antialiasing' if kernel.startswith('bi') else ''})"
    return Filter(words, f"image = cv2.resize(image, (new_w, new_h), interpolation=cv2.INTER_{flag})", kernel)


def _torch(words: str, arguments: str, kernel: str) -> Filter:
    code = (
        "batch = torch.tensor(image).float().permute(2, 0, 1)[None]\n"
        f"image = F.interpolate(batch, (new_h, new_w), {arguments})[0].permute(1, 2, 0).numpy()"
    )
    return Filter(f"PyTorch's {words}", code, kernel, rounds=False)


_SHIFTED = "a bilinear filter that is shifted by half a pixel, as in cv2.warpAffine and TensorFlow 1"
_WARP = (
    "scaling = np.float64([[new_w / w, 0, 0], [0, new_h / h, 0]])\n"
    "image = cv2.warpAffine({}, scaling, (new_w, new_h), borderMode=cv2.BORDER_REPLICATE)"
)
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
    "shifted": Filter(_SHIFTED, _WARP.format("image"), "shifted"),
    "shifted-float": Filter(_SHIFTED, _WARP.format("np.float32(image)"), "shifted", rounds=False),
}
