"""Reads YOLO-pose data sets: a YAML file, folders of images, and a label file for each image."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import image_size, is_image
from keras_landmarks.io.limits import MAX_LABEL_BYTES, MAX_POINTS_BYTES
from keras_landmarks.io.poses.labels import (
    PoseLabels,
    Remarks,
    Skeleton,
    is_there,
    person_sigmas,
    refuse_too_many_keypoints,
)
from keras_landmarks.io.poses.placeholders import StoredObject, labelled_points, settle_objects
from keras_landmarks.io.poses.yolo_description import Description, describe, read_skeleton
from keras_landmarks.io.splits import SPLIT_WORDS
from keras_landmarks.io.text import read_text

# Coordinates are fractions of the image size. They may exceed 1 a little, but this means pixels.
MAX_FRACTION = 2.0
# Ultralytics reads these image formats, but we do not.
OTHER_IMAGE_SUFFIXES = (".avif", ".dng", ".heic", ".heif", ".jp2", ".mpo")

#: A line of a label file: the class, the box as centre and size, and (K, 2 or 3) keypoints.
Row = tuple[int, np.ndarray, np.ndarray]


def yolo_pose_splits(path: Path | str) -> list[str]:
    """Returns which of "train", "val" and "test" the YAML file names. There is at least one."""
    splits = describe(Path(path), Remarks()).splits
    if not splits:
        raise InputError(f"{path} names no split. Give its images under train:, val: or test:.")
    return splits


def read_yolo_pose(path: Path | str, *, split: str = "train") -> PoseLabels:
    """Reads one split of a YOLO-pose data set, in pixels of the upright images.

    A keypoint with visibility 0, or with a confidence below 0.5, becomes NaN. If keypoints have
    only x and y, one at (0, 0) or with a negative value becomes NaN. An image without a label file
    has no objects.

    Args:
        path: The data set's YAML file.
        split: "train", "val" or "test".

    Returns:
        The labels in pixels, with each image's path. Only the images' headers are read.

    Raises:
        ValueError: A file is not valid or is past a limit. The message names the faulty lines.
    """
    path, remarks = Path(path), Remarks()
    description = describe(path, remarks)
    skeleton = read_skeleton(path, description, remarks)
    if split not in description.splits:
        raise InputError(f"{path} has no {split!r} entry.")
    entries = getattr(description, split)
    # `path:` often refers to another machine, so the YAML file's own folder is tried too.
    roots = [path.parent / (description.path or ".").replace("\\", "/"), path.parent]
    image_paths = []
    for entry in [entries] if isinstance(entries, str) else entries:
        place = _find(entry, roots)
        if not is_there(place):
            raise InputError(f"{path} names {entry}, but {place} does not exist.")
        image_paths += _listed_images(place, roots) if place.is_file() else _images_under(place)
    if not image_paths:
        raise InputError(f"{path} names {entries} as its {split} split, which holds no image.")
    stored, bare, num_objects = [], [], 0
    for image_id, image_path in enumerate(image_paths, 1):
        size, label_path = image_size(image_path), _label_path(image_path)
        if label_path.is_file():
            rows = _read_rows(label_path, description, skeleton)
        else:
            rows = {}
            bare.append(label_path)
        num_objects += len(rows)
        refuse_too_many_keypoints(path, num_objects, len(skeleton.keypoint_names))
        objects = [_object(row, at, size, skeleton, remarks) for at, row in rows.items()]
        stored.append((image_id, image_path, size, objects))
    warnings = [
        f"{len(bare)} images have no label file, such as {label_path}, and count as empty."
        for label_path in bare[:1]
    ]
    images = settle_objects(stored, len(skeleton.keypoint_names), remarks)
    sigmas = skeleton.sigmas or _ultralytics_sigmas(description, skeleton)
    return PoseLabels(path, skeleton, images, warnings + remarks.warnings(), sigmas)


def _ultralytics_sigmas(description: Description, skeleton: Skeleton) -> list[float]:
    count = len(skeleton.keypoint_names)
    if description.kpt_shape == (17, 3) and count == 17:
        return person_sigmas()
    return [1 / description.kpt_shape[0]] * count


def _find(name: str, roots: Sequence[Path], *, listed: bool = False) -> Path:
    """Resolves a path from the YAML file or an image list. If it is missing, guesses its place."""
    path = Path(name.strip().replace("\\", "/"))
    places = (root / tail for tail in _tails(path, listed) for root in roots)
    return next(filter(is_there, places), roots[0] / path)


def _tails(path: Path, listed: bool) -> Iterator[Path]:
    """Yields the path, then the path with more and more of its leading folders removed.

    Tools add folders of their own: CVAT's lists start with "data/", Roboflow's splits with "../",
    and scripts write absolute paths.
    """
    yield path
    parts = path.parts
    if not (listed or path.is_absolute() or path.as_posix().startswith("..") or ":" in str(path)):
        return
    # Never strip an image's own folder or a split's name, or the path could match another file.
    splits = [at for at, part in enumerate(parts) if part.lower() in SPLIT_WORDS]
    for start in range(1, min([len(parts) - 1 - listed, *splits[-1:]]) + 1):
        yield Path(*parts[start:])


def _listed_images(file: Path, roots: Sequence[Path]) -> list[Path]:
    lines = filter(str.strip, read_text(file, MAX_LABEL_BYTES).splitlines())
    images = []
    for line in lines:
        images.append(_find(line, [file.parent, *roots], listed=True))
        if not is_there(images[-1]):
            raise InputError(f"{file} lists {line.strip()[:300]}, which is missing.")
    return images


def _images_under(folder: Path) -> list[Path]:
    files = sorted(folder.rglob("[!.]*"))
    images = list(filter(is_image, files))
    owners: dict[Path, Path] = {}
    for image in images:
        other = owners.setdefault(_label_path(image), image)
        if other != image:
            raise InputError(f"{other} and {image} would share one label file. Rename one.")
    for file in files:
        if file.suffix.lower() in OTHER_IMAGE_SUFFIXES and _label_path(file) not in owners:
            raise InputError(f"{file} is in a format that is not read. Save it as PNG or JPEG.")
    for label_path in sorted(_label_path(folder / "any.png").parent.rglob("[!.]*.[tT][xX][tT]")):
        if label_path not in owners and label_path.name != "classes.txt":
            raise InputError(f"{label_path} has labels for an image that is missing from {folder}.")
    return images


def _label_path(image: Path) -> Path:
    """Replaces the last "images" folder by "labels" if that exists, or looks beside the image."""
    images = next((folder for folder in image.parents if folder.name.lower() == "images"), None)
    for name in ("labels", "Labels"):
        if images and images.with_name(name).is_dir():
            image = images.with_name(name) / image.relative_to(images)
            break
    upper_case = image.with_suffix(".TXT")
    usual = image.with_suffix(".txt")
    return upper_case if upper_case.is_file() and not usual.is_file() else usual


def _read_rows(path: Path, description: Description, skeleton: Skeleton) -> dict[str, Row]:
    """Returns each row of a label file, keyed by its place for messages: "line N of FILE"."""
    num_classes = len(skeleton.class_names)
    count, depth = description.kpt_shape
    length = 5 + count * depth
    rows, faults = {}, Remarks()
    for number, line in enumerate(read_text(path, MAX_POINTS_BYTES).splitlines(), 1):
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
                ) + ", perhaps with a score or a track id after them" * (len(row) == length + 1)
            elif row[0] not in range(num_classes):
                cause = f"has the class {row[0]:g}, but names lists {num_classes}, counted from 0"
            elif not np.isfinite(row[1:5]).all() or min(row[3:5]) < 0:
                cause = "has a box that is not a centre, a width and a height"
            elif (np.abs([*row[1:5], *row[5::depth], *row[6::depth]]) > MAX_FRACTION).any():
                cause = "has coordinates that are not fractions of the image's size"
            elif (row[5 + len(skeleton.class_keypoints[int(row[0])]) * depth :] > 0).any():
                cause = "has more keypoints than kpt_names gives its class"
            else:
                rows[f"line {number} of {path}"] = int(row[0]), row[1:5], row[5:].reshape(-1, depth)
                continue
        faults.add(cause, f"line {number}")
    faults.raise_if_any(path, "YOLO-pose")
    return rows


def _object(
    row: Row, place: str, size: tuple[int, int], skeleton: Skeleton, remarks: Remarks
) -> StoredObject:
    label, fractions, values = row
    scale = np.array(size[::-1])
    centre, extent = fractions[:2] * scale, fractions[2:] * scale
    box = np.concatenate([centre - extent / 2, centre + extent / 2])
    own = skeleton.class_keypoints[label]
    points, third = values[: len(own), :2], values[: len(own), 2:]
    seen = third if third.size else (points >= 0).all(1) & points.any(1)
    # (-1, -1) is a placeholder, so it is not scaled like a fraction of the image.
    pixels = np.where((points == -1).all(axis=1, keepdims=True), points, points * scale)
    stated = box if fractions.any() else np.full(4, np.nan)
    keypoints = np.full((len(skeleton.keypoint_names), 2), np.nan)
    keypoints[own] = labelled_points(np.column_stack([pixels, seen]), stated, place, remarks)
    return StoredObject(box, keypoints, label, place)
