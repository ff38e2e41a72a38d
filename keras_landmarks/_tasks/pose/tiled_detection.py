"""Runs a pose model so that it finds every object, whatever the image's size and their number."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools.mask import iou

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import HOW_TO_STATE, INPUT_RANGE
from keras_landmarks._progress import note
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.pose.metadata import PosePredictor
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io.images.brightness import to_input_range

THRESHOLDS = {"iou_threshold": 0.45, "score_threshold": 0.25}
#: The grey of `Letterbox`'s margins, which a detector has learnt to treat as empty.
MARGIN_GREY = 114
#: Tiles overlap by this multiple of a typical object's size.
OVERLAP_OBJECTS = 2.5
#: A `max_detections` below this default is deliberate, so images are not tiled to get past it.
DEFAULT_CAP = 100
#: Sizes that differ by a smaller factor are the same to a detector.
SAME_SIZE = 1.15
#: The user is warned if an image's scale differs from those of training by this factor.
FAR_SCALE = 2.0
#: Above this, a detection counts as evidence for the scale that it was found at.
SURE_SCORE = 0.5
#: Two tiles' boxes that overlap more than this show one object.
SAME_OBJECT = 0.3


def image_input(predictor: PosePredictor) -> str:
    names = [name for name in predictor.inputs if name not in THRESHOLDS]
    if len(names) != 1 or len(predictor.inputs[names[0]][0]) != 4:
        raise InputError(f"Expected a model that takes a batch of images. It takes {names}.")
    return names[0]


def model_inputs(predictor: PosePredictor, images: np.ndarray) -> Arrays:
    """The images, and the usual thresholds for a model that takes them as inputs."""
    thresholds = {
        name: np.array([value], np.float32)
        for name, value in THRESHOLDS.items()
        if name in predictor.inputs
    }
    return {image_input(predictor): images, **thresholds}


class Detector:
    """One pass of a model over one uint8 image, at the score threshold that was asked for."""

    def __init__(self, predictor: PosePredictor, data: PoseData | None = None) -> None:
        shape, dtype = predictor.inputs[image_input(predictor)]
        self.has_one_size, self.has_one_batch_size = any(shape[1:3]), bool(shape[0])
        self.input_range = None if dtype == np.uint8 else _input_range(predictor, data)
        self.threshold = data.score_threshold if data else None
        self.predictor = _with_threshold(predictor, self.threshold)
        #: The model's `max_detections`, which is only known from the shape of its outputs.
        self.cap = 0

    def __call__(self, pixels: np.ndarray) -> Arrays:
        """The detections, without the batch axis and the padding."""
        return self.in_batch(pixels[None])[0]

    def in_batch(self, images: np.ndarray) -> list[Arrays]:
        if len(images) > 1 and self.has_one_batch_size:
            return list(map(self, images))
        inputs = model_inputs(self.predictor, self.in_model_range(images))
        if self.threshold is not None and "score_threshold" in inputs:
            inputs["score_threshold"][:] = self.threshold
        outputs = self.predictor(inputs)
        self.cap = outputs["scores"].shape[1]
        kept = np.arange(self.cap) < outputs["num_detections"][:, None]
        if self.threshold is not None:
            kept &= outputs["scores"] > self.threshold
        keys = ("boxes", "scores", "classes", "keypoints")
        return [{key: outputs[key][index, own] for key in keys} for index, own in enumerate(kept)]

    def in_model_range(self, pixels: np.ndarray) -> np.ndarray:
        return to_input_range(pixels, self.input_range) if self.input_range else pixels


def _input_range(predictor: PosePredictor, data: PoseData | None) -> Sequence[float]:
    stated = (data.input_range if data else None) or predictor.metadata.get(INPUT_RANGE)
    if not stated:
        raise InputError(
            f"The model takes float images. {HOW_TO_STATE} "
            "Or make it with add-nms --letterbox, which takes uint8 images of any size."
        )
    return stated


def _with_threshold(predictor: PosePredictor, threshold: float | None) -> Predictor:
    """Lowers the model's built-in score threshold to `threshold`, if it is higher than that."""
    own = predictor.metadata.get("score_threshold", THRESHOLDS["score_threshold"])
    if threshold is None or threshold >= own or "score_threshold" in predictor.inputs:
        return predictor
    if lowered := predictor.with_options(score_threshold=threshold):
        return lowered
    raise InputError(
        f"This model drops scores up to {own:g} inside its graph, so --score-threshold can only "
        "raise that. Use the Keras model that train wrote, or add-nms --threshold-inputs."
    )


class Search:
    """Runs a pose model on images at the scale that was asked for, or that suits each.

    A scale is the factor by which an image is resized before the network sees it. An image of
    another size than those of training shows either the same view in more or fewer pixels, or
    more or less of the scene. Only the detections can tell which.
    """

    def __init__(self, predictor: PosePredictor, data: PoseData | None = None) -> None:
        self.detector, self.scale = Detector(predictor, data), data.scale if data else None
        metadata = predictor.metadata
        self.canvas = None if self.detector.has_one_size else metadata.get("image_size")
        self.object_size = metadata.get("object_size")
        self.training_scales = metadata.get("training_scales")
        self.count = (
            metadata.get("count") if not data or data.count is None else data.count
        ) or None
        self._was_cut = False
        if self.scale and not self.canvas:
            raise InputError(
                "--scale needs a model that takes any size and states its network's. "
                "Use the Keras model, or export it again without --static."
            )

    def __call__(self, pixels: np.ndarray, source: Path) -> Arrays:
        """Returns unpadded detections, with "num_detections" and the "scale" (NaN if unknown)."""
        found, scale = self._at_best_scale(pixels)
        self._warn_if_cut(source)
        if self.count:
            if (found["scores"][self.count :] > SURE_SCORE).any():
                warn_of_more_animals(f"{source} seems", self.count)
            found = {key: values[: self.count] for key, values in found.items()}
        return found | {"num_detections": np.array(len(found["scores"])), "scale": np.array(scale)}

    def settle_scale(self, size: tuple[int, int], frames: Iterable[np.ndarray]) -> None:
        """Chooses one scale for a whole video, by a few of its frames if there is a choice."""
        if self.scale or not (self.canvas and self.training_scales):
            return
        whole = self._whole_scale(size)
        trained = _nearest(whole, self.training_scales)
        if _factor(whole, trained) > SAME_SIZE:
            choices = map(self._at_best_scale, frames)
            if sum(_evidence(x) * (-1 if scale == whole else 1) for x, scale in choices) > 0:
                self.scale = trained

    def in_frames(self, frames: np.ndarray, source: Path) -> list[Arrays]:
        """All the detections in each frame of a batch, at the settled scale."""
        if self.scale:
            found = [self._at_scale(pixels, self.scale) for pixels in frames]
        else:
            found = self.detector.in_batch(frames)
            for index in np.flatnonzero([len(x["scores"]) == self.detector.cap for x in found]):
                found[index] = self._whole(frames[index])[0]
        self._warn_if_cut(source)
        return found

    def _warn_if_cut(self, source: Path) -> None:
        # Two batches of a video run at once, so only a thread that saw the flag may clear it.
        if not self._was_cut:
            return
        self._was_cut = False
        if not (self.count and self.count <= self.detector.cap):
            note(
                f"warning: {source}: the model gave as many objects as its max_detections of "
                f"{self.detector.cap} allows, so others may be missing."
            )

    def _whole_scale(self, size: tuple[int, ...]) -> float:
        return float(np.divide(self.canvas, size).min()) if self.canvas else math.nan

    def _whole(self, pixels: np.ndarray) -> tuple[Arrays, float]:
        shape = pixels.shape[:2]
        scale = self._whole_scale(shape)
        return self._in_window(pixels, shape, self._overlap(shape, scale)), scale

    def _at_best_scale(self, pixels: np.ndarray) -> tuple[Arrays, float]:
        if self.scale:
            return self._at_scale(pixels, self.scale), self.scale
        height, width = pixels.shape[:2]
        found, whole = self._whole(pixels)
        if not self.canvas:
            return found, whole
        if not self.training_scales:
            if whole < 1 / FAR_SCALE and not _evidence(found):
                note(
                    f"warning: images of {width} x {height} were shrunk to {whole:.2g} of their "
                    "size, and showed no clear object. If that is far smaller than in training, "
                    "--scale 1 keeps their scale, in tiles."
                )
            return found, whole
        trained = _nearest(whole, self.training_scales)
        factor = _factor(whole, trained)
        options = [(found, whole)]
        if factor > SAME_SIZE and not self._has_usual_size(found, whole):
            options.append((self._at_scale(pixels, trained), trained))
        if factor >= FAR_SCALE:
            note(
                f"warning: to be seen whole, images of {width} x {height} are "
                f"{'shrunk' if whole < trained else 'enlarged'} {factor:.2g} times more than in "
                "training, so each was given the scale at which it shows clearer objects. "
                f"--scale {trained:.3g} keeps the scale of training, and --scale {whole:.3g} "
                "the whole view."
            )
        return max(options, key=lambda option: _evidence(option[0]))

    def _has_usual_size(self, found: Arrays, scale: float) -> bool:
        """Whether there are clear objects, of the size that the network knows."""
        boxes = found["boxes"][found["scores"] > SURE_SCORE]
        if not (len(boxes) and self.object_size):
            return False
        sides = np.sqrt(np.maximum(boxes[:, 2:] - boxes[:, :2], 1).prod(axis=1))
        return _factor(float(np.median(sides)) * scale, self.object_size) < SAME_SIZE

    def _at_scale(self, pixels: np.ndarray, scale: float) -> Arrays:
        height, width = (max(round(side / scale), 2) for side in self.canvas or ())
        overlap = self._overlap((height, width), scale)
        find = partial(self._in_window, window=(height, width), overlap=overlap)
        return in_tiles(find, pixels, (height, width), overlap)

    def _overlap(self, window: tuple[int, ...], scale: float) -> int:
        if not self.object_size or math.isnan(scale):
            return max(min(window) // 4, 1)
        return max(min(round(OVERLAP_OBJECTS * self.object_size / scale), min(window) // 2), 1)

    def _in_window(self, pixels: np.ndarray, window: tuple[int, ...], overlap: int) -> Arrays:
        """Detects at the scale of a `window`-sized image. A crowded view is divided into tiles."""
        found = self.detector(self._padded(pixels, window))
        if len(found["scores"]) < self.detector.cap:
            return found
        shape = pixels.shape[:2]
        halves = [(side + overlap + 1) // 2 if side > 2 * overlap else side for side in shape]
        if self.detector.cap < DEFAULT_CAP or halves == list(shape):
            self._was_cut = True
            return found
        find = partial(self._in_window, window=window, overlap=overlap)
        return in_tiles(find, pixels, halves, overlap)

    def _padded(self, pixels: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
        missing = np.subtract(window, pixels.shape[:2])
        if self.canvas:
            # One side sets the scale, and margins along the other would only cost time.
            scales = np.divide(self.canvas, window)
            sets_scale = np.lexsort((missing, scales))[0]
            missing[1 - sets_scale] = 0
        if not missing.any():
            return pixels
        margins = [(0, missing[0]), (0, missing[1]), (0, 0)]
        return np.pad(pixels, margins, constant_values=MARGIN_GREY)


def warn_of_more_animals(what_seems: str, count: int) -> None:
    note(
        f"warning: {what_seems} to show more than {count}, the count of animals. "
        "Pass another --count, or 0 for any number."
    )


def _evidence(found: Arrays) -> float:
    return float(np.maximum(found["scores"] - SURE_SCORE, 0).sum())


def _nearest(scale: float, bounds: Sequence[float]) -> float:
    return min(max(scale, bounds[0]), bounds[1])


def _factor(one: float, other: float) -> float:
    return max(one / other, other / one)


def in_tiles(
    find: Callable[[np.ndarray], Arrays], pixels: np.ndarray, tile: Sequence[int], overlap: int
) -> Arrays:
    """The detections of `find` in tiles of at most (height, width), best first."""
    rows, columns = (_spans(pixels.shape[axis], tile[axis], overlap) for axis in (0, 1))
    found: dict[tuple[int, int], Arrays] = {}
    for row, column in itertools.product(range(len(rows)), range(len(columns))):
        (top, bottom), (left, right) = rows[row], columns[column]
        own = _moved(find(pixels[top:bottom, left:right]), left, top)
        # A cut object's centre lies near the tile's edge, and the neighbour sees it whole.
        centres = own["boxes"].reshape(-1, 2, 2).mean(axis=1)
        trusted = _clear_of_seams(centres[:, 0], columns, column, overlap / 4)
        trusted &= _clear_of_seams(centres[:, 1], rows, row, overlap / 4)
        own = select(own, trusted)
        for down, across in ((0, -1), (-1, -1), (-1, 0), (-1, 1)):
            if (neighbour := (row + down, column + across)) in found:
                own, found[neighbour] = _without_twins(own, found[neighbour])
        found[row, column] = own
    joined = {key: np.concatenate([part[key] for part in found.values()]) for key in own}
    return select(joined, np.argsort(-joined["scores"], kind="stable"))


def select(detections: Arrays, rows: np.ndarray) -> Arrays:
    return {key: values[rows] for key, values in detections.items()}


def _spans(length: int, side: int, overlap: int) -> list[tuple[int, int]]:
    """The fewest equal spans of at most `side` that cover `length`."""
    if length <= side:
        return [(0, length)]
    count = math.ceil((length - overlap) / (side - overlap))
    edges = np.linspace(0, length - overlap, count + 1).astype(int).tolist()
    return [(start, end + overlap) for start, end in itertools.pairwise(edges)]


def _clear_of_seams(
    centres: np.ndarray, spans: list[tuple[int, int]], index: int, margin: float
) -> np.ndarray:
    start, end = spans[index]
    after_start = (centres >= start + margin) | (index == 0)
    return after_start & ((centres <= end - margin) | (index == len(spans) - 1))


def _moved(detections: Arrays, left: int, top: int) -> Arrays:
    shift = np.array([left, top, 0], np.float32)
    keypoints = detections["keypoints"]
    return detections | {
        "boxes": detections["boxes"] + shift[[0, 1, 0, 1]],
        "keypoints": keypoints + shift[: keypoints.shape[-1]],
    }


def _without_twins(first: Arrays, second: Arrays) -> tuple[Arrays, Arrays]:
    """Removes duplicates: pairs two tiles' detections one to one, and keeps the better of each."""
    keep = [np.ones(len(part["scores"]), bool) for part in (first, second)]
    if not (keep[0].size and keep[1].size):
        return first, second
    corners = [part["boxes"].astype(float) for part in (first, second)]
    sized = [np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) for boxes in corners]
    overlaps = iou(*sized, [0] * keep[1].size) * (first["classes"][:, None] == second["classes"])
    while overlaps.max() > SAME_OBJECT:
        one, other = np.unravel_index(overlaps.argmax(), overlaps.shape)
        overlaps[one], overlaps[:, other] = 0, 0
        keep[0][one] = first["scores"][one] > second["scores"][other]
        keep[1][other] = not keep[0][one]
    return select(first, keep[0]), select(second, keep[1])
