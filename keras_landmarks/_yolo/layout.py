"""Working out what a YOLO-pose output holds, from its metadata, its shape and its values."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._ops.candidates import YoloLayout
from keras_landmarks._yolo.network import Network
from keras_landmarks._yolo.values import fits_values, is_decoded
from keras_landmarks.layers._base import Shape

COCO_KEYPOINTS = 17
ALREADY_DECODED = "{} already returns decoded detections, so it needs no NMS."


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
