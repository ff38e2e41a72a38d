"""Reads COCO keypoint annotations, and reads and writes COCO results."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, FiniteFloat

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io.poses.coco_keys import Annotation, Annotations, Index, parse, read_skeleton
from keras_landmarks.io.poses.labels import (
    PoseLabels,
    Remarks,
    Skeleton,
    is_there,
    refuse_too_many_keypoints,
)
from keras_landmarks.io.poses.placeholders import (
    NO_SIDE,
    StoredObject,
    labelled_points,
    settle_objects,
)

# A stated area must be between this share of its box and this multiple of the longer side squared.
MIN_AREA_SHARE, MAX_AREA_SQUARES = 0.02, 2
# A coordinate beyond this is a damaged number.
MAX_COORDINATE = 1e9


class _Result(BaseModel):
    image_id: int | str
    category_id: int
    keypoints: list[FiniteFloat]
    score: FiniteFloat
    bbox: list[FiniteFloat] | None = None
    file_name: str | None = None


def read_coco(path: Path | str, *, images: Path | str | None = None) -> PoseLabels:
    """Reads a COCO keypoint file. A keypoint with visibility 0 becomes NaN.

    Args:
        path: The JSON file.
        images: The folder that its file names are relative to. By default the usual places are
            searched: beside the file, `images/`, `images/SPLIT/` and `SPLIT/`, also one level up.

    Returns:
        The labels in pixels, with each image's path. No image is opened.

    Raises:
        ValueError: The file is not valid or is past a limit. The message names the faulty entries.
    """
    path = Path(path)
    content, remarks = parse(path, Annotations, "COCO"), Remarks()
    skeleton = read_skeleton(path, content.categories, remarks)
    refuse_too_many_keypoints(path, len(content.annotations), len(skeleton.keypoint_names))
    listed = Counter(str(image.id) for image in content.images)
    faults = Remarks()
    for image_id, count in listed.items():
        if count > 1:
            faults.add("is listed more than once", f"image id {image_id}")

    class_of = {category_id: index for index, category_id in enumerate(skeleton.category_ids)}
    without_keypoints = {category.id for category in content.categories} - class_of.keys()
    from_label_studio = (
        isinstance(content.info, dict) and content.info.get("contributor") == "Label Studio"
    )
    by_image, rectangles = defaultdict(list), defaultdict(list)
    left_out = 0
    for position, annotation in enumerate(content.annotations):
        place = f"annotation {f'at index {position}' if annotation.id is None else annotation.id}"
        image_id = str(annotation.image_id)
        try:
            if annotation.category_id in without_keypoints:
                if from_label_studio and annotation.bbox:
                    rectangles[image_id].append(_box(annotation))
                else:
                    left_out += 1
                continue
            if image_id not in listed:
                raise ValueError('has an image_id that "images" does not list')
            if annotation.category_id not in class_of:
                raise ValueError('has a category_id that "categories" does not list')
            label = class_of[annotation.category_id]
            by_image[image_id].append(_object(annotation, label, skeleton, place, remarks))
        except ValueError as error:
            faults.add(str(error), place)
    faults.raise_if_any(path, "COCO")

    count = len(skeleton.keypoint_names)
    paths = _locate(path, [image.file_name for image in content.images], images)
    stored = []
    for image, image_path in zip(content.images, paths, strict=True):
        poses, boxes = by_image[str(image.id)], rectangles[str(image.id)]
        size = (image.height, image.width) if image.height and image.width else None
        objects = _with_rectangles(poses, boxes, image.file_name, count, remarks)
        stored.append((image.id, image_path, size, objects))
    settled = settle_objects(stored, count, remarks)
    warnings = []
    if left_out:
        warnings.append(f"{left_out} annotations of categories without keypoints are left out.")
    if any(len(own) < count for own in skeleton.class_keypoints):
        warnings.append(f"Its categories have different keypoints, {count} in all.")
    return PoseLabels(path, skeleton, settled, warnings + remarks.warnings())


def read_coco_ids(path: Path) -> tuple[Skeleton, list[tuple[Path, int | str]]]:
    """Reads only the skeleton and each image's path and id, so faulty annotations do no harm."""
    content = parse(path, Index, "COCO")
    paths = _locate(path, [image.file_name for image in content.images], None)
    ids = [(found, image.id) for found, image in zip(paths, content.images, strict=True)]
    return read_skeleton(path, content.categories, Remarks()), ids


def coco_results(
    detections: Mapping[str, np.ndarray], image_id: int | str, skeleton: Skeleton
) -> list[dict[str, Any]]:
    """Converts one image's NMS dictionary, without its batch axis, to COCO results."""
    results = []
    for index in range(int(detections["num_detections"])):
        label = int(detections["classes"][index])
        left, top, right, bottom = map(float, detections["boxes"][index])
        keypoints = np.asarray(detections["keypoints"][index], float)
        results.append(
            {
                "image_id": image_id,
                "category_id": skeleton.category_ids[label],
                "score": round(float(detections["scores"][index]), 6),
                "bbox": np.round([left, top, right - left, bottom - top], 3).tolist(),
                "keypoints": keypoints[skeleton.class_keypoints[label]].round(3).ravel().tolist(),
            }
        )
    return results


def write_coco_results(path: Path | str, results: Iterable[Mapping[str, Any]]) -> None:
    """Writes the output of `coco_results`, with one detection on each line."""
    lines = ",\n".join(json.dumps(result, allow_nan=False) for result in results)
    write_text(Path(path), f"[\n{lines}\n]\n")


def read_coco_results(path: Path | str) -> list[dict[str, Any]]:
    """Reads a COCO results file of keypoint detections."""
    results = parse(Path(path), list[_Result], "COCO results")
    return [result.model_dump(exclude_none=True) for result in results]


def _object(
    annotation: Annotation, label: int, skeleton: Skeleton, place: str, remarks: Remarks
) -> StoredObject:
    """Raises a ValueError whose text, placed after the annotation's name, says what is wrong."""
    own = skeleton.class_keypoints[label]
    values = np.array(annotation.keypoints or [0] * 3 * len(own), float)
    causes = []
    if len(values) != 3 * len(own):
        causes.append(
            f"has {len(values)} keypoint values where {len(own)} keypoints need {3 * len(own)} "
            "(x, y and visibility)"
        )
    try:
        box = _box(annotation)
    except ValueError as error:
        causes.append(str(error))
    if causes:
        raise ValueError(", and ".join(causes))

    values = values.reshape(-1, 3)
    if (values[:, 2] > 3).any():
        raise ValueError("has a visibility above 3, so its keypoints are not x, y and visibility")
    keypoints = np.full((len(skeleton.keypoint_names), 2), np.nan)
    keypoints[own] = labelled_points(values, box, place, remarks)
    if (np.abs(keypoints) > MAX_COORDINATE).any():
        raise ValueError("has a keypoint far beyond any image")
    if annotation.num_keypoints == 0 and np.isfinite(keypoints).any():
        cause = "has num_keypoints 0, for which pycocotools ignores it. Its keypoints are used"
        remarks.add(cause, place)
    if isinstance(annotation.score, int | float) and 0 < annotation.score < 1:
        remarks.add("has a score, as a model's answer does. It counts as a true label", place)
    if annotation.face_kpts:
        remarks.add("has face, hand and foot keypoints under other keys. They are not read", place)
    crowd = bool(annotation.iscrowd or annotation.ignore)
    return StoredObject(box, keypoints, label, place, crowd, _area(annotation, box, place, remarks))


def _box(annotation: Annotation) -> np.ndarray:
    if not annotation.bbox:
        return np.full(4, np.nan)
    if len(annotation.bbox) != 4:
        raise ValueError(f"has a bbox of {len(annotation.bbox)} values, not x, y, width and height")
    if max(map(abs, annotation.bbox)) > MAX_COORDINATE:
        raise ValueError("has a bbox far beyond any image")
    box = np.array(annotation.bbox) if any(annotation.bbox) else np.full(4, np.nan)
    if annotation.bbox_mode != 0:
        box[2:] += box[:2]
    if (box[2:] < box[:2]).any():
        raise ValueError("has a bbox of negative size")
    return box


def _area(annotation: Annotation, box: np.ndarray, place: str, remarks: Remarks) -> float:
    """Returns the stated area, or NaN if it is a placeholder or predates a resize of the image."""
    area, (shorter, longer) = annotation.area, np.sort(box[2:] - box[:2])
    if area is None:
        return np.nan
    if not shorter > NO_SIDE:
        # Tools compute the area of a flat box from its sides, so that area is no size either.
        return area if area > NO_SIDE**2 and not area <= longer * NO_SIDE else np.nan
    least = 1 if annotation.segmentation else max(MIN_AREA_SHARE * shorter * longer, 1)
    if least < area <= MAX_AREA_SQUARES * longer**2:
        return area
    remarks.add("has an area that does not fit its bbox. It is scored by the box's area", place)
    return np.nan


def _with_rectangles(
    poses: list[StoredObject],
    rectangles: list[np.ndarray],
    place: str,
    count: int,
    remarks: Remarks,
) -> list[StoredObject]:
    """Adds Label Studio's boxes. It exports them separately, and one pose for a whole image."""
    if len(rectangles) == len(poses) == 1:
        return [poses[0]._replace(box=rectangles[0])]
    if len(rectangles) > 1 and poses:
        remarks.add(
            "has several objects, but Label Studio's COCO export keeps one pose an image, which "
            "may mix them. Export the project as YOLO to keep them all",
            place,
        )
    bare = np.full((count, 2), np.nan)
    return poses + [StoredObject(box, bare, 0, place) for box in rectangles]


def _locate(path: Path, file_names: list[str], folder: Path | str | None) -> list[Path]:
    """Returns the images' paths in the folder that holds most of them. Ties go to the likeliest."""
    splits = [path.stem, *filter(None, reversed(re.split(r"[_\-. ]", path.stem)))]
    if folder is None:
        roots = [path.parent, path.resolve().parent.parent]
        places = [
            form.format(split) for form in ("images/{}", "{}/images", "{}") for split in splits
        ]
        places += ["images", "data", "."]
    else:
        roots, places = [Path(folder)], [*splits, "."]
    folders = [root / place for root in roots for place in places if (root / place).is_dir()]
    if not folders:
        raise InputError(f"{folder} is not a folder.")
    names = [Path(name.replace("\\", "/")) for name in file_names]
    spellings = [names]
    # Labelling tools often record the folder on the machine where they ran.
    if len({name.name for name in names}) == len(names):
        spellings.append([Path(name.name) for name in names])
    sample = slice(None, None, len(names) // 200 + 1)
    best, spelling = max(
        ((folder, spelling) for spelling in spellings for folder in folders),
        key=lambda pair: sum(is_there(pair[0] / name) for name in pair[1][sample]),
    )
    return [best / name for name in spelling]
