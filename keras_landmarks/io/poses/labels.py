"""The in-memory form of pose labels, which is the same for every file format."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.limits import MAX_KEYPOINTS, MAX_KEYPOINTS_IN_ALL, MAX_LABEL_BYTES
from keras_landmarks.io.text import read_bytes


@dataclass(frozen=True)
class Skeleton:
    """The keypoints and classes of a data set.

    Attributes:
        keypoint_names: K names. Classes with different skeletons share their union.
        edges: Pairs of keypoints to join in pictures, counted from 0.
        class_names: C names.
        category_ids: Each class's COCO id.
        class_keypoints: The keypoints that each class has, in its own order.
        flip: The index that each keypoint takes in a mirrored image, if the file states it.
        sigmas: Each keypoint's tolerance in OKS, if the file states it.

    >>> Skeleton(["nose", "tail"], [[0, 1]], ["mouse"], [1], [[0, 1]]).flip is None
    True
    """

    keypoint_names: list[str]
    edges: list[list[int]]
    class_names: list[str]
    category_ids: list[int]
    class_keypoints: list[list[int]]
    flip: list[int] | None = None
    sigmas: list[float] | None = None


@dataclass(frozen=True)
class PoseImage:
    """The N objects of one image, in its pixels. N may be 0.

    Attributes:
        id: The image's id in a COCO file. YOLO images are numbered from 1.
        path: The image file.
        size: The (height, width) that the labels assume, if the file states it.
        boxes: (N, 4) as x1, y1, x2, y2.
        keypoints: (N, K, 2) as x, y. An unlabelled keypoint is NaN.
        classes: (N,) indices into the skeleton's `class_names`.
        crowd: (N,) whether the box holds a crowd, not one object.
        areas: (N,) object areas, which OKS uses as its squared scale.
        video, frame: In a DeepLabCut or SLEAP project, which video it is from and its number there.
        decode: Gives its pixels, if `path` is a video or a project and not an image.
    """

    id: int | str
    path: Path
    size: tuple[int, int] | None
    boxes: np.ndarray
    keypoints: np.ndarray
    classes: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray
    video: str | None = None
    frame: int | None = None
    decode: Callable[[], np.ndarray] | None = None

    @property
    def name(self) -> str:
        """What messages and reports call it."""
        if self.decode:
            is_embedded = self.path.suffix.lower() == ".slp"
            return f"{self.video if is_embedded else self.path.name}, frame {self.frame}"
        return f"{self.path.parent.name}/{self.path.name}" if self.video else self.path.name

    def read(self) -> np.ndarray:
        """Returns its pixels as uint8 RGB."""
        return self.decode() if self.decode else read_rgb(self.path)


@dataclass(frozen=True)
class PoseLabels:
    """One split of a data set, as `read_coco` and the other readers give it.

    Attributes:
        source: The file or the project that it was read from.
        skeleton: The keypoints and classes.
        images: Every image, with or without objects.
        warnings: What the reader left out or assumed.
        yolo_sigmas: For YOLO labels, the sigmas with which Ultralytics would score them.
    """

    source: Path
    skeleton: Skeleton
    images: list[PoseImage]
    warnings: list[str] = field(default_factory=list)
    yolo_sigmas: list[float] | None = None


class Remarks:
    """Collects assumptions or faults by cause, so that each is reported once, with examples."""

    NAMED = 5

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, cause: str, place: str) -> None:
        """`place` followed by `cause` must read as a sentence."""
        self._places[cause].append(place)

    def warnings(self) -> list[str]:
        warnings = []
        for cause, (first, *others) in self._places.items():
            named = ", ".join(others[: self.NAMED - 1])
            rest = f" and {len(others) - self.NAMED + 1:,} more" * (len(others) >= self.NAMED)
            also = f" The same goes for {named}{rest}." if others else ""
            warnings.append(f"{first} {cause}.{also}")
        return warnings

    def raise_if_any(self, path: Path, kind: str) -> None:
        """Raises one error that says why `path` is not valid, with an example of each cause."""
        lines = [
            f"{first} {cause}" + (f" (and {len(others)} more)" if others else "")
            for cause, (first, *others) in self._places.items()
        ]
        if lines:
            raise InputError(f"{path} is not valid {kind}: {'; '.join(lines[:5])}.")


def name_keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """Returns keys that match other spellings. "Pog" and "pog" in one list get different keys."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        plain = unicodedata.normalize("NFKC", name).strip().casefold()
        seen[plain] += 1
        keys.append((plain, seen[plain]))
    return keys


def united_keypoints(
    path: Path, names_by_class: Sequence[Sequence[str]]
) -> tuple[list[str], list[list[int]]]:
    """Returns the union of all classes' keypoint names, and each class's indices into it."""
    index_of: dict[tuple[str, int], int] = {}
    united: list[str] = []
    class_keypoints = []
    for names in names_by_class:
        keys = name_keys(names)
        for key, name in zip(keys, names, strict=True):
            if index_of.setdefault(key, len(united)) == len(united):
                united.append(name)
        if len(united) > MAX_KEYPOINTS:
            raise InputError(f"{path} has more than the limit of {MAX_KEYPOINTS} keypoints.")
        class_keypoints.append([index_of[key] for key in keys])
    return united, class_keypoints


def person_sigmas() -> list[float]:
    """The sigmas of COCO's 17 keypoints."""
    from pycocotools.cocoeval import Params

    return Params("keypoints").kpt_oks_sigmas.round(6).tolist()


def check_flip(flip: Sequence[int], num_keypoints: int) -> None:
    """Refuses a flip table that does not restore the original order when applied twice."""
    if sorted(flip) != list(range(num_keypoints)):
        raise InputError(
            f"The flip table must hold each of 0 to {num_keypoints - 1} once. "
            f"Received: {list(flip)}"
        )
    if any(flip[partner] != index for index, partner in enumerate(flip)):
        raise InputError(f"The flip table {list(flip)} does not undo itself: it must swap pairs.")


def is_there(path: Path) -> bool:
    """Like `Path.exists`, but does not raise if a label file gives a name that is too long."""
    return os.path.exists(path)  # noqa: PTH110


def read_label_bytes(path: Path) -> bytes:
    return read_bytes(path, MAX_LABEL_BYTES)


def refuse_too_many_keypoints(path: Path, num_objects: int, num_keypoints: int) -> None:
    if num_objects * num_keypoints > MAX_KEYPOINTS_IN_ALL:
        raise InputError(
            f"{path} has {num_objects:,} objects of {num_keypoints} keypoints, and the limit is "
            f"{MAX_KEYPOINTS_IN_ALL:,} keypoints in all."
        )
