"""The schema of a COCO file, and the skeleton that its categories describe."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
)

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_IMAGE_SIDE, MAX_LABEL_BYTES, MAX_POSE_CLASSES
from keras_landmarks.io.poses.labels import Remarks, Skeleton, united_keypoints
from keras_landmarks.io.text import plain, read_json

Content = TypeVar("Content")


class Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = Field(None, ge=0, le=MAX_IMAGE_SIDE)
    height: int | None = Field(None, ge=0, le=MAX_IMAGE_SIDE)


class Annotation(BaseModel):
    id: int | str | None = None
    image_id: int | str
    category_id: int
    keypoints: list[float | None] | None = None
    num_keypoints: Any = None
    bbox: list[FiniteFloat] | None = None
    #: A Detectron2 key: 0 means two corners, and 1 means COCO's corner and size.
    bbox_mode: Literal[0, 1] | None = None
    area: FiniteFloat | None = None
    segmentation: Any = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: Any = None
    #: Marks COCO-WholeBody, which keeps face, hand and foot keypoints under separate keys.
    face_kpts: Any = None


class Category(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: int
    name: str
    keypoints: list[str] | None = None
    skeleton: Any = None
    sigmas: list[PositiveFloat] | None = None


class Index(BaseModel):
    images: list[Image]
    categories: list[Category] = Field(max_length=MAX_POSE_CLASSES)


class Annotations(Index):
    annotations: list[Annotation] = []
    info: Any = None


_KEYS = {
    plain(key): key
    for model in (Image, Annotation, Category, Annotations)
    for key in model.model_fields
}


def parse(path: Path, schema: type[Content], kind: str) -> Content:
    def usual_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Accepts other spellings of a key, and refuses a key that is given two values."""
        content: dict[str, Any] = {}
        for spelling, value in pairs:
            key = _usual_key(spelling)
            if key and content.setdefault(key, value) is not value and content[key] != value:
                raise InputError(f"{path} gives two values for {key!r} in one place.")
            content[key or spelling] = value
        return content

    try:
        content = read_json(path, MAX_LABEL_BYTES, object_pairs_hook=usual_keys)
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        cause = "Expected an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{path} is not valid {kind}: {place}: {cause}.") from error


@lru_cache(maxsize=256)
def _usual_key(spelling: str) -> str | None:
    return _KEYS.get(plain(spelling))


def read_skeleton(path: Path, categories: Sequence[Category], remarks: Remarks) -> Skeleton:
    posed = sorted((c for c in categories if c.keypoints), key=lambda category: category.id)
    if not posed:
        raise InputError(f'{path} has no category with a "keypoints" list of names.')
    if len({category.id for category in posed}) < len(posed):
        raise InputError(f"{path} gives two categories the same id.")
    names, class_keypoints = united_keypoints(path, [c.keypoints or [] for c in posed])
    sigmas: dict[int, float] = {}
    edges = set()
    for category, own in zip(posed, class_keypoints, strict=True):
        where = f"{path}: the category {category.name!r}"
        if len(set(category.keypoints or [])) < len(own):
            raise InputError(f"{where} gives two keypoints the same name.")
        edges |= {(own[start], own[end]) for start, end in _edges(category, remarks)}
        if category.sigmas:
            if len(category.sigmas) != len(own):
                raise InputError(f"{where} has {len(own)} keypoints, but not as many sigmas.")
            for index, sigma in zip(own, category.sigmas, strict=True):
                if sigmas.setdefault(index, sigma) != sigma:
                    cause = "has other sigmas in a later category. The first are used"
                    remarks.add(cause, f"the keypoint {names[index]!r}")
    if 0 < len(sigmas) < len(names):
        bare = next(name for index, name in enumerate(names) if index not in sigmas)
        remarks.add("has no sigma, so the file's sigmas are not used", f"the keypoint {bare!r}")
    return Skeleton(
        keypoint_names=names,
        edges=[list(edge) for edge in sorted(edges)],
        class_names=[category.name for category in posed],
        category_ids=[category.id for category in posed],
        class_keypoints=class_keypoints,
        sigmas=[sigmas[index] for index in sorted(sigmas)] if len(sigmas) == len(names) else None,
    )


def _edges(category: Category, remarks: Remarks) -> list[tuple[int, int]]:
    """Returns edges counted from 0. They are only drawn, so a faulty one is just a warning."""
    names, links = category.keypoints or [], category.skeleton or []
    links = links if isinstance(links, list) else [links]
    pairs = [
        [str(end).removesuffix(".0") for end in link] if isinstance(link, list) else []
        for link in links
    ]
    # COCO counts from 1, but several labelling tools count from 0, and some write names.
    first = 0 if any("0" in pair for pair in pairs) else 1
    index_of = {name: index for index, name in enumerate(names) if not name.isdecimal()}
    index_of |= {str(index + first): index for index in range(len(names))}
    edges = []
    for link, pair in zip(links, pairs, strict=True):
        if len(pair) == 2 and index_of.keys() >= set(pair):
            edges.append((index_of[pair[0]], index_of[pair[1]]))
        else:
            remarks.add(
                f"does not join two of the {len(names)} keypoints of {category.name!r}. It is "
                "dropped: edges are only drawn",
                f"the skeleton's edge {link!r:.40}",
            )
    return edges
