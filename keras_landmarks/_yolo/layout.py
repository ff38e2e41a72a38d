"""Working out what a YOLO-pose output holds, from its metadata, its shape and its values."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._ops.candidates import YoloLayout
from keras_landmarks._yolo.network import Network
from keras_landmarks.layers._base import Shape

COCO_KEYPOINTS = 17
ALREADY_DECODED = "{} already returns decoded detections, so it needs no NMS."
Unit = Literal["pixels", "normalized"]

MOST_DECODED_ROWS = 1000
#: No normalised coordinate reaches this.
_SURELY_PIXELS = 4
#: A quantised probability stays within this of 0 to 1.
_SCORE_MARGIN = 0.05
#: A position moves with its anchor, so it has at least this correlation with the box's centre.
_FOLLOWS_CENTRE = 0.8


@dataclass(frozen=True)
class Stated:
    """The layout options that the user gave. None means that an option was left out."""

    num_keypoints: int | None
    num_classes: int | None
    objectness: bool | None
    channels_first: bool | None
    keypoint_values: int | None


def choose_output(network: Network, name: str | None) -> str:
    shapes = {key: tuple(x.shape) if x.shape.rank else () for key, x in network.outputs.items()}
    scored_boxes = any(x[2:] == (4,) and x[:2] in shapes.values() for x in shapes.values())
    if "num_detections" in shapes or scored_boxes:
        raise InputError(ALREADY_DECODED.format(network.label))
    possible = [key for key, shape in shapes.items() if len(shape) == 3]
    listed = ", ".join(f"{key} {shape}" for key, shape in shapes.items())
    if not possible:
        raise InputError(
            f"{network.label} has no raw YOLO-pose output, which is one tensor like "
            f"(B, 56, 8400). It returns: {listed}"
        )
    if name in possible or (name is None and len(possible) == 1):
        return name or possible[0]
    raise InputError(
        f"Name the raw YOLO-pose output of {network.label} with --raw-output. It returns: {listed}"
    )


def refuse_other_networks(network: Network) -> None:
    """Refuses a network whose metadata says that it returns anything but raw poses."""
    if network.metadata.task not in (None, "pose"):
        raise InputError(
            f"{network.label} is a {network.metadata.task} model, as its metadata says, so it has "
            "no keypoints. add-nms takes pose models."
        )
    if network.metadata.is_decoded:
        raise InputError(
            ALREADY_DECODED.format(network.label) + " Its metadata says end2end or nms. For a raw "
            "output, export it with both set to False."
        )


def infer_layout(
    network: Network, shape: Shape, sample: np.ndarray | None, stated: Stated
) -> YoloLayout:
    """Returns the only layout that fits the metadata, the options, the shape and the values."""
    label = network.label
    if network.metadata.is_decoded is None and sample is not None and is_decoded(sample):
        raise InputError(ALREADY_DECODED.format(label))
    stated = _with_metadata(network, stated)
    fitting = _fitting_layouts(shape, stated)
    shown = fitting if sample is None else [x for x in fitting if fits_values(x, sample)]
    # Only COCO's skeleton is common enough to be assumed from the number of channels alone.
    coco = [x for x in shown if x.num_keypoints == COCO_KEYPOINTS and _is_usual(x, stated)]
    subject = f"The output of {label}, of shape {shape},"
    if not coco and stated.num_keypoints is None:
        choices = [x for x in shown if x.keypoint_values == 3]
        hint = f" For COCO's {COCO_KEYPOINTS} keypoints, add one of:{_listed(choices, choices)}"
        raise InputError(
            f"{subject} can be read in several ways. Give --num-keypoints, and --num-classes if "
            "there is more than one class." + (hint if len(choices) > 1 else "")
        )
    if not fitting:
        facts = ", ".join(f"{_option(x)} {n}" for x, n in network.metadata.layout.items())
        told = f"its metadata ({facts})" if facts else f"--num-keypoints {stated.num_keypoints}"
        raise InputError(
            f"{subject} does not fit {told} and the other options. Each anchor holds 4 values for "
            "the box, 1 for objectness if any, 1 for each class, and 2 or 3 for each keypoint."
        )
    left = coco or shown or fitting
    if len(left) > 1:
        raise InputError(
            f"{subject} can be read in several ways. "
            f"Add the options that apply:{_listed(left, coco or fitting)}"
        )
    return left[0]


def _with_metadata(network: Network, stated: Stated) -> Stated:
    counts: dict[str, Any] = network.metadata.layout
    for name, count in counts.items():
        if (given := getattr(stated, name)) not in (None, count):
            raise InputError(
                f"{_option(name)} {given} contradicts the metadata of {network.label}, which says "
                f"{count}. Leave the option out."
            )
    if "num_keypoints" in counts and "num_classes" not in counts and stated.objectness is None:
        stated = replace(stated, objectness=False)  # No network with a kpt_shape has it.
    return replace(stated, **counts)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _fitting_layouts(shape: Shape, stated: Stated) -> list[YoloLayout]:
    def choices(given: object, *possible: object) -> tuple:
        return possible if given is None else (given,)

    layouts = []
    for channels_first, objectness, values in itertools.product(
        choices(stated.channels_first, True, False),
        choices(stated.objectness, False, True),
        choices(stated.keypoint_values, 3, 2),
    ):
        keypoints = stated.num_keypoints or COCO_KEYPOINTS
        classless = YoloLayout(keypoints, 0, objectness, channels_first, values)
        classes = (shape[1 if channels_first else 2] or 0) - classless.channels
        if classes >= 1 and stated.num_classes in (None, classes):
            layouts.append(replace(classless, num_classes=classes))
    if stated.channels_first is None and stated.num_classes is None:
        # This avoids mistaking an axis of thousands of anchors for thousands of classes.
        return [x for x in layouts if _has_most_anchors(x, shape) or _is_usual(x, stated)]
    return layouts


def _has_most_anchors(layout: YoloLayout, shape: Shape) -> bool:
    anchors = shape[2 if layout.channels_first else 1]
    return anchors is None or anchors >= layout.channels


def _is_usual(layout: YoloLayout, stated: Stated) -> bool:
    return (
        layout.num_classes == (stated.num_classes or 1)
        and layout.objectness == bool(stated.objectness)
        and layout.keypoint_values == (stated.keypoint_values or 3)
    )


def _listed(layouts: list[YoloLayout], rivals: list[YoloLayout]) -> str:
    """A line of options for each layout, without those on which all the rivals agree."""
    lines = ""
    for layout in layouts:
        flags = {
            "num_classes": f"--num-classes {layout.num_classes}",
            "objectness": "--objectness" if layout.objectness else "--no-objectness",
            "keypoint_values": f"--keypoint-values {layout.keypoint_values}",
            "channels_first": "--channels-first" if layout.channels_first else "--channels-last",
        }
        disputed = [name for name in flags if len({getattr(x, name) for x in rivals}) > 1]
        lines += "\n  " + " ".join(flags[name] for name in disputed)
    return lines


def is_decoded(sample: np.ndarray) -> bool:
    """Whether it is only padding, or a few rows of x1, y1, x2, y2, falling score and class."""
    _, rows, columns = sample.shape
    if rows > MOST_DECODED_ROWS or columns < 6:
        return False
    if not sample.any():
        return columns < rows
    scores, classes = sample[..., 4], sample[..., 5]
    return bool(
        np.all(sample[..., 2:4] >= sample[..., :2])
        and np.all(np.diff(scores) <= 0)
        and 0 < scores.max() <= 1
        and np.all(classes == classes.round())
    )


def fits_values(layout: YoloLayout, sample: np.ndarray) -> bool:
    """Whether the channels hold scores and positions where `layout` expects them."""
    channels = _channels(layout, sample)
    if any(_is_position(row, channels) for row in channels[5 : layout.first_keypoint]):
        return False
    # The first keypoint's x must not look like a probability while the last one's does not.
    xs = channels[layout.first_keypoint :: layout.keypoint_values]
    if _is_position(xs[0], channels):
        return True
    # Noise holds no objects, so its scores are low, while positions cover the image.
    is_low = np.median(xs[0]) < np.median(xs[-1]) / 4
    return not (is_low or (xs[0].any() and _is_position(xs[-1], channels)))


def find_units(
    label: str,
    layout: YoloLayout,
    sample: np.ndarray | None,
    boxes: Unit | None,
    keypoints: Unit | None,
) -> tuple[Unit, Unit]:
    """Returns the units of boxes and keypoints. YOLOv8's TFLite exports normalise only boxes."""
    if sample is None:
        return boxes or "pixels", keypoints or boxes or "pixels"
    channels = _channels(layout, sample)
    centres = channels[:2]
    points = channels[layout.first_keypoint :].reshape(layout.num_keypoints, -1, centres.shape[1])
    points = points[:, :2]
    boxes = boxes or _unit(label, centres, "box centres", "--coordinates")
    if keypoints:
        return boxes, keypoints
    if not points.any() or (points.max() > _SURELY_PIXELS) == (centres.max() > _SURELY_PIXELS):
        return boxes, boxes
    return boxes, _unit(label, points, "keypoints", "--keypoint-coordinates")


def _unit(label: str, values: np.ndarray, what: str, flag: str) -> Unit:
    """Whatever the image, the positions in a raw output are spread over all of it."""
    if values.max() > _SURELY_PIXELS:
        return "pixels"
    if values.max() < 2 and -0.25 < np.quantile(values, 0.1) < 0.25 < np.median(values) < 0.75:
        return "normalized"
    raise InputError(
        f"The {what} of {label} run from {values.min():.2g} to {values.max():.2g}, which does not "
        f"show their unit. Give {flag} pixels or {flag} normalized."
    )


def _is_position(row: np.ndarray, channels: np.ndarray) -> bool:
    if row.min() < -_SCORE_MARGIN or row.max() > 1 + _SCORE_MARGIN:
        return True
    # A single active anchor among empty ones would correlate with anything.
    spread = [x for x in channels[:2] if np.median(x) > x.min() and np.ptp(row) > 0]
    return any(np.corrcoef(row, centres)[0, 1] > _FOLLOWS_CENTRE for centres in spread)


def _channels(layout: YoloLayout, sample: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sample[0] if layout.channels_first else sample[0].T, posinf=0, neginf=0)
