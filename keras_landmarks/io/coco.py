"""COCO keypoint files: annotations in, results in and out."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveFloat, TypeAdapter, ValidationError

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io._text import read_json
from keras_landmarks.io.limits import (
    MAX_IMAGE_SIDE,
    MAX_KEYPOINTS,
    MAX_LABEL_BYTES,
    MAX_POSE_CLASSES,
)
from keras_landmarks.io.pose_labels import (
    PoseImage,
    PoseLabels,
    Skeleton,
    name_keys,
    refuse_faults,
    refuse_too_many_keypoints,
)

Content = TypeVar("Content")


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = Field(None, le=MAX_IMAGE_SIDE)
    height: int | None = Field(None, le=MAX_IMAGE_SIDE)


class _Annotation(BaseModel):
    id: int | str | None = None
    image_id: int | str
    category_id: int
    keypoints: list[float | None] | None = None
    bbox: list[FiniteFloat] | None = None
    area: FiniteFloat | None = None
    iscrowd: bool | None = None


class _Category(BaseModel):
    id: int
    name: str
    keypoints: list[str] | None = None
    skeleton: list[tuple[int, int]] | None = None
    sigmas: list[PositiveFloat] | None = None


class _Annotations(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = Field(max_length=MAX_POSE_CLASSES)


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
        images: The folder that its file names start from. By default the usual places are
            searched: beside the file, `images/`, `images/SPLIT/` and `SPLIT/`, also one level up.

    Returns:
        The labels in pixels, with each image's path. No image is opened.

    Raises:
        ValueError: The file is not valid or is past a limit. The message names the faulty entries.
    """
    path = Path(path)
    content = _parse(path, _Annotations, "COCO")
    skeleton = _skeleton(path, content.categories)
    refuse_too_many_keypoints(path, len(content.annotations), len(skeleton.keypoint_names))
    listed = Counter(str(image.id) for image in content.images)
    faults: dict[str, list[str]] = defaultdict(list)
    for image_id, count in listed.items():
        if count > 1:
            faults["is listed more than once"].append(f"image id {image_id}")

    class_of = {category_id: index for index, category_id in enumerate(skeleton.category_ids)}
    without_keypoints = {category.id for category in content.categories} - class_of.keys()
    by_image = defaultdict(list)
    left_out = 0
    for position, annotation in enumerate(content.annotations):
        if annotation.category_id in without_keypoints:
            left_out += 1
            continue
        try:
            if str(annotation.image_id) not in listed:
                raise ValueError('has an image_id that "images" does not list')
            if annotation.category_id not in class_of:
                raise ValueError('has a category_id that "categories" does not list')
            found = _object(annotation, class_of[annotation.category_id], skeleton)
            by_image[str(annotation.image_id)].append(found)
        except ValueError as error:
            name = f"at index {position}" if annotation.id is None else annotation.id
            faults[str(error)].append(f"annotation {name}")
    refuse_faults(path, "COCO", faults)

    paths = _locate(path, [image.file_name for image in content.images], images)
    count = len(skeleton.keypoint_names)
    warnings = []
    if left_out:
        warnings.append(f"{left_out} annotations of categories without keypoints are left out.")
    if any(len(own) < count for own in skeleton.class_keypoints):
        warnings.append(f"Its categories have different keypoints, {count} in all.")
    return PoseLabels(
        path,
        skeleton,
        [
            _pose_image(image, image_path, by_image[str(image.id)], count)
            for image, image_path in zip(content.images, paths, strict=True)
        ],
        warnings,
    )


def coco_results(
    detections: Mapping[str, np.ndarray], image_id: int | str, skeleton: Skeleton
) -> list[dict[str, Any]]:
    """One image's detections (the NMS dictionary without its batch axis) as COCO results."""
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
    """Writes what `coco_results` gives, one detection a line."""
    lines = ",\n".join(json.dumps(result, allow_nan=False) for result in results)
    write_text(Path(path), f"[\n{lines}\n]\n")


def read_coco_results(path: Path | str) -> list[dict[str, Any]]:
    """Reads a COCO results file of keypoint detections."""
    results = _parse(Path(path), list[_Result], "COCO results")
    return [result.model_dump(exclude_none=True) for result in results]


def _parse(path: Path, schema: type[Content], kind: str) -> Content:
    try:
        return TypeAdapter(schema).validate_python(read_json(path, MAX_LABEL_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        cause = "Expected an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{path} is not valid {kind}: {place}: {cause}.") from error


def _skeleton(path: Path, categories: list[_Category]) -> Skeleton:
    posed = sorted((c for c in categories if c.keypoints), key=lambda category: category.id)
    if not posed:
        raise InputError(f'{path} has no category with a "keypoints" list of names.')
    if len({category.id for category in posed}) < len(posed):
        raise InputError(f"{path} gives two categories the same id.")
    index_of: dict[tuple[str, int], int] = {}
    name_of: dict[int, str] = {}
    sigmas: dict[int, float] = {}
    class_keypoints, edges = [], set()
    for category in posed:
        where = f"{path}: the category {category.name!r}"
        names, links = category.keypoints or [], category.skeleton or []
        if len(set(names)) < len(names):
            raise InputError(f"{where} gives two keypoints the same name.")
        own = [index_of.setdefault(key, len(index_of)) for key in name_keys(names)]
        if len(index_of) > MAX_KEYPOINTS:
            raise InputError(f"{path} has more than the limit of {MAX_KEYPOINTS} keypoints.")
        name_of = dict(zip(own, names, strict=True)) | name_of
        class_keypoints.append(own)
        # COCO counts from 1, but several labelling tools count from 0.
        first = 0 if any(0 in link for link in links) else 1
        if not all(first <= end < len(own) + first for link in links for end in link):
            raise InputError(f"{where} has {len(own)} keypoints, but its skeleton joins others.")
        edges |= {(own[start - first], own[end - first]) for start, end in links}
        if category.sigmas:
            if len(category.sigmas) != len(own):
                raise InputError(f"{where} has {len(own)} keypoints, but not as many sigmas.")
            sigmas.update(zip(own, category.sigmas, strict=True))
    return Skeleton(
        keypoint_names=[name_of[index] for index in range(len(name_of))],
        edges=[list(edge) for edge in sorted(edges)],
        class_names=[category.name for category in posed],
        category_ids=[category.id for category in posed],
        class_keypoints=class_keypoints,
        sigmas=[sigmas[index] for index in sorted(sigmas)]
        if len(sigmas) == len(index_of)
        else None,
    )


def _object(annotation: _Annotation, label: int, skeleton: Skeleton) -> tuple[Any, ...]:
    """(box, keypoints, class, crowd, area). A ValueError's text says what is wrong."""
    own = skeleton.class_keypoints[label]
    values = np.array(annotation.keypoints or [0] * 3 * len(own), float)
    causes = []
    if len(values) != 3 * len(own):
        causes.append(
            f"has {len(values)} keypoint values where {len(own)} keypoints need {3 * len(own)} "
            "(x, y and visibility)"
        )
    if annotation.bbox and len(annotation.bbox) != 4:
        causes.append(f"has a bbox of {len(annotation.bbox)} values, not x, y, width and height")
    elif annotation.bbox and min(annotation.bbox[2:]) < 0:
        causes.append("has a bbox of negative size")
    if causes:
        raise ValueError(", and ".join(causes))

    values = values.reshape(-1, 3)
    if (values[:, 2] > 3).any():
        raise ValueError("has a visibility above 3, so its keypoints are not x, y and visibility")
    labelled = (values[:, 2:] > 0) & np.isfinite(values).all(axis=1, keepdims=True)
    keypoints = np.full((len(skeleton.keypoint_names), 2), np.nan)
    keypoints[own] = np.where(labelled, values[:, :2], np.nan)
    if annotation.bbox and any(annotation.bbox[2:]):
        left, top, width, height = annotation.bbox
        box = [left, top, left + width, top + height]
    elif labelled.any():
        box = [*np.nanmin(keypoints, axis=0), *np.nanmax(keypoints, axis=0)]
    else:
        box = [0, 0, 0, 0]
    area = max(annotation.area or 0, 0) or max(box[2] - box[0], 1) * max(box[3] - box[1], 1)
    return box, keypoints, label, bool(annotation.iscrowd), area


def _pose_image(image: _Image, path: Path, objects: list[tuple[Any, ...]], count: int) -> PoseImage:
    boxes, keypoints, classes, crowd, areas = zip(*objects, strict=True) if objects else [()] * 5
    return PoseImage(
        id=image.id,
        path=path,
        size=(image.height, image.width) if image.height and image.width else None,
        boxes=np.array(boxes, float).reshape(-1, 4),
        keypoints=np.array(keypoints, float).reshape(-1, count, 2),
        classes=np.array(classes, np.int32),
        crowd=np.array(crowd, bool),
        areas=np.array(areas, float),
    )


def _locate(path: Path, file_names: list[str], folder: Path | str | None) -> list[Path]:
    """The images' paths, in the likeliest folder of those that hold the most of them."""
    splits = [path.stem, *filter(None, reversed(re.split(r"[_\-. ]", path.stem)))]
    if folder is None:
        roots = [path.parent, path.resolve().parent.parent]
        places = [*(f"images/{split}" for split in splits), *splits, "images", "data", "."]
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
        key=lambda pair: sum((pair[0] / name).is_file() for name in pair[1][sample]),
    )
    return [best / name for name in spelling]
