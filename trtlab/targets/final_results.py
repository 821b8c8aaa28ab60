"""What the user's own program wrote in the end: masks or maps as pictures, or boxes on the photograph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trtlab import thresholds
from trtlab.base.detections import Detections
from trtlab.base.tensors import Tensors, is_float, shape_text
from trtlab.errors import InputError
from trtlab.feed import dumped, final_files
from trtlab.feed.geometry import Geometry
from trtlab.feed.labels.placement import WHOLE, Place, Placement, Size, frame_of, places_of
from trtlab.feed.observed import Recorded
from trtlab.formats import mask_file, yolo_text
from trtlab.numerics.band import Band
from trtlab.subject.subject import Subject
from trtlab.targets.target import Capability, Target
from trtlab.tasks.boxes import Boxes
from trtlab.tasks.choose import tasks_of
from trtlab.tasks.final.box_list import BoxList
from trtlab.tasks.final.map_picture import MapPicture, planes_of
from trtlab.tasks.final.mask_picture import MaskPicture
from trtlab.tasks.final.result import FinalResult
from trtlab.tasks.mask import Mask

# How many levels JPEG may move a pixel of a smooth picture.
_JPEG_LEVELS = 12.0
_JPEG = (".jpg", ".jpeg")


class FinalResults(Target):
    """The case's `observed` files, where they hold results and not the model's outputs."""

    is_final = True

    def __init__(self, subject: Subject, files: Sequence[Path], output: str | None) -> None:
        super().__init__("observed", "caller", "your results (recorded)", subject.reference.shipped)
        if subject.case.postprocess:
            raise InputError("--observed holds results that are already decoded. Leave --postprocess out.")
        self._subject = subject
        self._samples = subject.samples
        self.sample_count = subject.samples.given
        self._output = output
        self._placement = Placement(subject.samples, "results")
        self._read: Callable[[int, Tensors], FinalResult]
        if final_files.are_pictures(files):
            self._read = functools.partial(self._picture, final_files.for_each_sample(files, self._samples))
        elif final_files.are_coco(files):
            self._read = functools.partial(self._coco, final_files.coco_boxes(files, self._samples))
        else:
            self._read = functools.partial(self._yolo, final_files.for_each_sample(files, self._samples, may_lack=True))

    @classmethod
    def of(cls, subject: Subject) -> FinalResults | None:
        """Returns the target if the observed files are final results, or None if they are outputs."""
        _, sources = dumped.split_off_inputs(subject.case.observed, subject.samples.first.keys())
        files = final_files.files_in(sources, subject.samples)
        if final_files.are_pictures(files):
            return cls(subject, files, sources[0].name)
        if not files or any(source.name for source in sources) or not isinstance(subject.dataset.task, Boxes):
            return None
        if final_files.are_coco(files) or final_files.are_yolo(files):
            return cls(subject, files, None)
        return None

    @property
    def name(self) -> str:
        """What a sentence calls the engine behind these results."""
        return "Your engine"

    @property
    def capabilities(self) -> Capability:
        """Nothing: the program that wrote these results is out of reach."""
        return Capability.NONE

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns outputs that would give the sample's result, already compared with the reference."""
        return self.result(sample, band.expected).judged(band)

    def result(self, sample: int, expected: Tensors) -> FinalResult:
        """Returns a sample's result. Raises InputError if no output of the model could have given it."""
        if self._samples.images_in(sample) > 1:
            raise InputError("A picture or a list of boxes is the result of one image. Give one image to a sample.")
        return self._read(sample, expected)

    def has_photograph(self, sample: int) -> bool:
        """Returns whether the sample is an image file, so that it is known where the result lies in the input."""
        return self._placement.photo_size(sample) is not None

    def usual_places(self, sample: int) -> list[Place]:
        """Returns where the photograph would lie in the input if it were stretched, letterboxed or cropped."""
        size = self._placement.photo_size(sample)
        frame = frame_of(self._samples[sample])
        return places_of(size, frame) if size and frame else []

    def _place(self, sample: int, size: Size) -> Place:
        """Returns where the sample's photograph, which has that size, lies in the input."""
        frame = frame_of(self._samples[sample])
        if frame is None or not self.has_photograph(sample):
            return WHOLE
        if not self._samples.from_images or self._subject.model.is_dynamic:
            return self._placement.of(sample, size)
        own = (round(size[1]), round(size[0]))
        inner, corner = Geometry.of(self._subject.case).frame(own, (round(frame[1]), round(frame[0])))
        return Place(np.divide(inner[::-1], frame), np.divide(corner[::-1], frame))

    def _picture(self, files: Sequence[Path | None], sample: int, expected: Tensors) -> FinalResult:
        path = files[sample]
        assert path is not None
        pixels = mask_file.read_picture(path)
        size = (pixels.shape[1], pixels.shape[0])
        planes = np.moveaxis(np.atleast_3d(pixels), -1, 0)
        colours = _count_colours(planes)
        is_jpeg = path.suffix.lower() in _JPEG
        for name, task in tasks_of(expected, self._subject.dataset.reading).items():
            if self._output not in (None, name):
                continue
            image = planes_of(expected[name], len(planes)) if is_float(expected[name]) else None
            is_flat = isinstance(task, Mask) and task.planes(expected[name]).ndim == 4
            if isinstance(task, Mask) and is_flat and _shows_classes(task, planes, colours, is_jpeg):
                height, width = task.planes(expected[name]).shape[-2:]
                return MaskPicture.of(task, pixels, self._picture_place(sample, size, (width, height)), expected)
            if image is not None:
                place = self._picture_place(sample, size, (image.shape[2], image.shape[1]))
                return MapPicture(name, planes, place, _JPEG_LEVELS if is_jpeg else 1.0)
        shapes = ", ".join(shape_text(array.shape) for array in expected.values())
        raise InputError(
            f"{path} is a picture of {colours:,} colours, and no output ({shapes}) gives such a mask or map. Save a "
            "mask as PNG and a depth map in grey, without the photograph under it, or the output with numpy.save."
        )

    def _picture_place(self, sample: int, size: Size, output_size: Size) -> Place:
        """Returns where a picture lies in the output. One of the output's or the input's size was not mapped back."""
        photo = self._placement.photo_size(sample)
        if size != photo and size in (output_size, frame_of(self._samples[sample])):
            return WHOLE
        return self._place(sample, photo or size)

    def _coco(self, boxes: Sequence[Detections], sample: int, expected: Tensors) -> FinalResult:
        return self._box_list(boxes[sample], sample, in_shares=False).with_coco_ids(expected)

    def _yolo(self, files: Sequence[Path | None], sample: int, expected: Tensors) -> FinalResult:
        path = files[sample]
        return self._box_list(yolo_text.read_results(path) if path else Detections.of([], []), sample, in_shares=True)

    def _box_list(self, boxes: Detections, sample: int, in_shares: bool) -> BoxList:
        task = self._subject.dataset.task
        assert isinstance(task, Boxes)
        frame = frame_of(self._samples[sample])
        if frame is None:
            raise InputError("Your boxes lie on a photograph, but no input is a picture. Give the raw outputs.")
        photo = self._placement.photo_size(sample) or frame
        if in_shares:
            boxes = boxes.moved(photo)
        reference = self._subject.reference
        facts = reference.facts(self.numerics)
        is_coarse = self.numerics.int8 or facts.quantizes or facts.precision == "bf16"
        return BoxList(task, boxes, photo, frame, self._place(sample, photo), is_coarse, self._subject.case.threshold)


def _count_colours(planes: np.ndarray) -> int:
    if len(planes) == 1:
        return len(np.unique(planes))
    return len(np.unique(np.tensordot([1 << 16, 1 << 8, 1], planes.astype(np.int32), 1)))


def _shows_classes(task: Mask, planes: np.ndarray, colours: int, is_jpeg: bool) -> bool:
    """Returns whether the picture holds a mask's classes, and not the values that they are chosen by."""
    if colours <= (task.classes or 256) + 1:
        return not is_jpeg or colours <= 2
    if len(planes) > 1 or (task.classes or 2) > 2:
        return False
    # A black and white mask that was resized or compressed has greys only at its edges.
    is_extreme = np.abs(planes / planes.max() - 0.5) > 0.4
    return task.channels == 2 or bool(is_extreme.mean() >= thresholds.BLACK_AND_WHITE_SHARE)
