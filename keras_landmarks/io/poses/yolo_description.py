"""Reads the YAML file that describes a YOLO-pose data set."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_KEYPOINTS, MAX_POSE_CLASSES
from keras_landmarks.io.poses.labels import Remarks, Skeleton, united_keypoints
from keras_landmarks.io.splits import SPLIT_NAMES, SPLIT_WORDS
from keras_landmarks.io.text import plain, read_yaml


class Description(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    path: str | None = None
    train: str | list[str] | None = None
    val: str | list[str] | None = None
    test: str | list[str] | None = None
    kpt_shape: tuple[Annotated[int, Field(ge=1, le=MAX_KEYPOINTS)], Literal[2, 3]]
    names: list[str] | dict[int, str] | None = None
    nc: int | None = Field(None, ge=1, le=MAX_POSE_CLASSES)
    channels: int | None = None
    flip_idx: list[int] | None = None
    kpt_names: list[str] | dict[str, list[str]] | None = None
    kpt_oks_sigmas: list[PositiveFloat] | None = None

    @property
    def splits(self) -> list[str]:
        return [split for split in SPLIT_NAMES if getattr(self, split)]


# CVAT writes each subset's name as its user typed it, such as "Train" and "Validation".
_KEYS = {plain(key): key for key in Description.model_fields} | SPLIT_WORDS


def describe(path: Path, remarks: Remarks) -> Description:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not valid YOLO-pose: expected keys such as kpt_shape.")
    known: dict[str, Any] = {}
    # As in Ultralytics, "val" wins over "validation".
    for spelling in sorted(content, key=lambda spelling: spelling not in Description.model_fields):
        key, value = _KEYS.get(plain(str(spelling))), content[spelling]
        if key and value is not None and known.setdefault(key, value) != value:
            remarks.add(f"is not used, because the file has {key!r} too", f"the key {spelling!r}")
        elif not key and isinstance(value, str) and _names_images(value):
            remarks.add("is not train, val or test, so it is not used", f"the key {spelling!r}")
    try:
        description = Description.model_validate(known)
    except ValidationError as error:
        first = error.errors()[0]
        message = f"{path} is not valid YOLO-pose: {first['loc'][0]}: {first['msg']}."
        raise InputError(message) from error
    if (description.channels or 0) > 3:
        remarks.add(f"is {description.channels}, but a pose model sees three", "channels")
    return description


def read_skeleton(path: Path, description: Description, remarks: Remarks) -> Skeleton:
    count, classes = description.kpt_shape[0], _class_names(path, description, remarks)
    flip, sigmas = description.flip_idx or None, description.kpt_oks_sigmas or None
    names_by_class = _keypoint_names(path, description, classes)
    longest = max(names_by_class, key=len)
    for key, values in (("kpt_names", longest), ("flip_idx", flip), ("kpt_oks_sigmas", sigmas)):
        if values is not None and len(values) != count:
            raise InputError(f"{path}: {key} has {len(values)} entries for {count} keypoints.")
    names, class_keypoints = united_keypoints(path, names_by_class)
    if names != longest or any(own != sorted(own) for own in class_keypoints):
        # Sigmas and flip_idx go by position in a row, which means another keypoint in each class.
        place_of = {index: at for own in class_keypoints[::-1] for at, index in enumerate(own)}
        sigmas = [sigmas[place_of[index]] for index in range(len(names))] if sigmas else None
        if flip:
            remarks.add("cannot serve classes with different kpt_names. It is not used", "flip_idx")
        flip = None
    if len(class_keypoints) == 1:
        class_keypoints *= len(classes)
    ids = list(range(1, len(classes) + 1))
    return Skeleton(names, [], classes, ids, class_keypoints, flip, sigmas)


def _names_images(value: str) -> bool:
    is_path = "\n" not in value and "://" not in value
    return is_path and (value.endswith(".txt") or "images" in value.split("/"))


def _class_names(path: Path, description: Description, remarks: Remarks) -> list[str]:
    classes = description.names or [f"class_{index}" for index in range(description.nc or 1)]
    if len(classes) > MAX_POSE_CLASSES:
        raise InputError(f"{path} has more than the limit of {MAX_POSE_CLASSES:,} classes.")
    if description.nc not in (None, len(classes)):
        remarks.add(f"is {description.nc}, but the {len(classes)} names are used", "nc")
    if isinstance(classes, list):
        return classes
    if sorted(classes) != list(range(len(classes))):
        raise InputError(f"{path}: names must be numbered from 0 without gaps.")
    return [classes[index] for index in range(len(classes))]


def _keypoint_names(path: Path, description: Description, classes: list[str]) -> list[list[str]]:
    """Returns one list of names for all classes, or one list for each class."""
    given = description.kpt_names
    if not isinstance(given, dict) or not given:
        return [list(given or (f"point_{index}" for index in range(description.kpt_shape[0])))]
    first, *others = given.values()
    if all(other == first for other in others):
        return [first]
    by_class = [given.get(str(at)) or given.get(name) or [] for at, name in enumerate(classes)]
    if not all(by_class):
        bare = classes[by_class.index([])]
        raise InputError(f"{path}: kpt_names differ by class, and the class {bare!r} has none.")
    return by_class
