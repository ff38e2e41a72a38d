"""YOLO-pose data sets: a YAML file, folders of images, and one text file of labels an image."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from keras_landmarks._errors import InputError
from keras_landmarks.io._text import read_bytes, read_text
from keras_landmarks.io.images import image_size, is_image
from keras_landmarks.io.limits import (
    MAX_KEYPOINTS,
    MAX_LABEL_BYTES,
    MAX_POINTS_BYTES,
    MAX_POSE_CLASSES,
    MAX_YAML_BYTES,
)
from keras_landmarks.io.pose_labels import (
    PoseImage,
    PoseLabels,
    Skeleton,
    refuse_faults,
    refuse_too_many_keypoints,
)

SPLITS = ("train", "val", "test")
# Coordinates are fractions of the image. A little outside it is usual; this much means pixels.
MAX_FRACTION = 2.0


class _Description(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    kpt_shape: tuple[Annotated[int, Field(ge=1, le=MAX_KEYPOINTS)], Literal[2, 3]]
    names: list[str] | dict[int, str] | None = None
    nc: int = Field(1, ge=1, le=MAX_POSE_CLASSES)
    flip_idx: list[int] | None = None
    kpt_names: list[str] | dict[str, list[str]] | None = None
    kpt_oks_sigmas: list[PositiveFloat] | None = None


def yolo_pose_splits(path: Path | str) -> list[str]:
    """Which of "train", "val" and "test" the YAML file at `path` names."""
    description = _describe(Path(path))
    return [split for split in SPLITS if getattr(description, split)]


def read_yolo_pose(path: Path | str, *, split: str = "train") -> PoseLabels:
    """Reads one split of a YOLO-pose data set, in pixels of the upright images.

    A keypoint with visibility 0 becomes NaN. With two values a keypoint, so does one at (0, 0) or
    with a negative value. An image without a label file has no objects.

    Args:
        path: The data set's YAML file.
        split: "train", "val" or "test".

    Returns:
        The labels in pixels, with each image's path. Only the images' headers are read.

    Raises:
        ValueError: A file is not valid or is past a limit. The message names the faulty lines.
    """
    path = Path(path)
    description = _describe(path)
    skeleton = _skeleton(path, description)
    entries = getattr(description, split) if split in SPLITS else None
    if not entries:
        raise InputError(f"{path} has no {split!r} entry.")
    image_paths = []
    for entry in [entries] if isinstance(entries, str) else entries:
        image_paths += _images_in(_resolve(path, description.path, entry))
    label_paths = [_label_path(image_path) for image_path in image_paths]
    images, num_objects = [], 0
    for image_id, paths in enumerate(zip(image_paths, label_paths, strict=True), 1):
        images.append(_pose_image(image_id, *paths, description, skeleton))
        num_objects += len(images[-1].boxes)
        refuse_too_many_keypoints(path, num_objects, len(skeleton.keypoint_names))
    bare = [label_path for label_path in label_paths if not label_path.is_file()]
    warnings = [
        f"{len(bare)} images have no label file, such as {label_path}, and count as empty."
        for label_path in bare[:1]
    ]
    return PoseLabels(path, skeleton, images, warnings)


def _describe(path: Path) -> _Description:
    content = _read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not valid YOLO-pose: expected keys such as kpt_shape.")
    try:
        return _Description.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        message = f"{path} is not valid YOLO-pose: {first['loc'][0]}: {first['msg']}."
        raise InputError(message) from error


def _read_yaml(path: Path) -> Any:
    content = read_bytes(path, MAX_YAML_BYTES)
    try:
        if _is_small(yaml.compose(content, yaml.SafeLoader)):
            return yaml.safe_load(content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    raise InputError(f"{path} has aliases for more than the limit of {MAX_YAML_BYTES:,} values.")


def _is_small(root: yaml.Node | None) -> bool:
    """Whether the values would still fit a file if its aliases were written out."""
    pending, count = [root], 0
    while pending and count <= MAX_YAML_BYTES:
        if isinstance(node := pending.pop(), yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            pending += itertools.chain(*node.value) if is_mapping else node.value
            count += len(node.value)
    return count <= MAX_YAML_BYTES


def _skeleton(path: Path, description: _Description) -> Skeleton:
    count = description.kpt_shape[0]
    classes = description.names or [f"class_{index}" for index in range(description.nc)]
    if len(classes) > MAX_POSE_CLASSES:
        raise InputError(f"{path} has more than the limit of {MAX_POSE_CLASSES:,} classes.")
    if isinstance(classes, dict):
        if sorted(classes) != list(range(len(classes))):
            raise InputError(f"{path}: names must be numbered from 0 without gaps.")
        classes = [classes[index] for index in range(len(classes))]
    names = description.kpt_names or [f"point_{index}" for index in range(count)]
    if isinstance(names, dict):
        names = next(iter(names.values()))
    flip, sigmas = description.flip_idx or None, description.kpt_oks_sigmas or None
    for key, values in (("kpt_names", names), ("flip_idx", flip), ("kpt_oks_sigmas", sigmas)):
        if values is not None and len(values) != count:
            raise InputError(f"{path}: {key} has {len(values)} entries for {count} keypoints.")
    every = list(range(count))
    return Skeleton(
        names, [], classes, list(range(1, len(classes) + 1)), [every] * len(classes), flip, sigmas
    )


def _resolve(path: Path, root: str | None, entry: str) -> Path:
    # `path:` is often that of another machine, and some tools start entries with a stray "../".
    entry = entry.replace("\\", "/")
    folders = [path.parent / (root or ".").replace("\\", "/"), path.parent]
    places = [folder / name for name in (entry, entry.removeprefix("../")) for folder in folders]
    found = next((place for place in places if place.exists()), None)
    if found is None:
        raise InputError(f"{path} names {entry}, but {places[0]} does not exist.")
    return found


def _images_in(place: Path) -> list[Path]:
    """The images under a folder, or those that a text file lists."""
    if place.is_file():
        lines = read_text(place, MAX_LABEL_BYTES).splitlines()
        return [place.parent / line.strip().replace("\\", "/") for line in lines if line.strip()]
    images = sorted(path for path in place.rglob("*") if is_image(path))
    owners: dict[Path, Path] = {}
    for image in images:
        other = owners.setdefault(_label_path(image), image)
        if other != image:
            raise InputError(f"{other} and {image} would share one label file. Rename one.")
    for label_path in sorted(_label_path(place / "any.png").parent.rglob("[!.]*.[tT][xX][tT]")):
        if label_path not in owners and label_path.name != "classes.txt":
            raise InputError(f"{label_path} has labels for an image that is missing from {place}.")
    return images


def _label_path(image: Path) -> Path:
    """The last "images" in the path becomes "labels"; without such a folder, beside the image."""
    images = next((folder for folder in image.parents if folder.name.lower() == "images"), None)
    for name in ("labels", "Labels"):
        if images and images.with_name(name).is_dir():
            image = images.with_name(name) / image.relative_to(images)
            break
    upper_case = image.with_suffix(".TXT")
    usual = image.with_suffix(".txt")
    return upper_case if upper_case.is_file() and not usual.is_file() else usual


def _read_rows(path: Path, description: _Description, num_classes: int) -> np.ndarray:
    count, depth = description.kpt_shape
    length = 5 + count * depth
    rows, faults = [], defaultdict(list)
    text = read_text(path, MAX_POINTS_BYTES) if path.is_file() else ""
    for number, line in enumerate(text.splitlines(), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        try:
            row = np.array(words, float)
        except ValueError:
            cause = "is not numbers with decimal points, separated by spaces"
        else:
            if len(row) != length:
                cause = (
                    f"has {len(row)} values where kpt_shape [{count}, {depth}] needs {length} "
                    "(class, box and keypoints)"
                )
            elif row[0] not in range(num_classes):
                cause = f"has the class {row[0]:g}, but names lists {num_classes}, counted from 0"
            elif not np.isfinite(row[1:5]).all() or min(row[3:5]) < 0:
                cause = "has a box that is not a centre, a width and a height"
            elif (np.abs([*row[1:5], *row[5::depth], *row[6::depth]]) > MAX_FRACTION).any():
                cause = "has coordinates that are not fractions of the image's size"
            else:
                rows.append(row)
                continue
        faults[cause].append(f"line {number}")
    refuse_faults(path, "YOLO-pose", faults)
    return np.reshape(rows, (-1, length))


def _pose_image(
    image_id: int, path: Path, label_path: Path, description: _Description, skeleton: Skeleton
) -> PoseImage:
    rows = _read_rows(label_path, description, len(skeleton.class_names))
    height, width = image_size(path)
    centres, extents = rows[:, 1:3] * (width, height), rows[:, 3:5] * (width, height)
    values = rows[:, 5:].reshape(len(rows), *description.kpt_shape)
    if description.kpt_shape[1] == 3:
        labelled = (values[..., 2] > 0) & np.isfinite(values).all(axis=-1)
    else:
        labelled = (values >= 0).all(axis=-1) & values.any(axis=-1)
    return PoseImage(
        id=image_id,
        path=path,
        size=(height, width),
        boxes=np.hstack([centres - extents / 2, centres + extents / 2]),
        keypoints=np.where(labelled[..., None], values[..., :2] * (width, height), np.nan),
        classes=rows[:, 0].astype(np.int32),
        crowd=np.zeros(len(rows), bool),
        areas=np.maximum(extents, 1).prod(axis=1),
    )
