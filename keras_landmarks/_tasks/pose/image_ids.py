"""The id that an image has in COCO results."""

from functools import lru_cache
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks.io.coco import read_coco


def image_id(source: Path, annotations: Path | None) -> int | str:
    """Without annotations it is the stem, as a number where it is one: COCO's own rule."""
    if annotations is None:
        return int(source.stem) if source.stem.isdecimal() else source.stem
    if not annotations.is_file():
        raise InputError(f"{annotations} is not a file.")
    ids = _ids_by_name(annotations, annotations.stat().st_mtime).get(source.name, [])
    if len(ids) != 1:
        raise InputError(f"{annotations} lists {len(ids)} images named {source.name}, not one.")
    return ids[0]


@lru_cache(maxsize=1)
def _ids_by_name(annotations: Path, modified: float) -> dict[str, list[int | str]]:
    """`modified` keeps an edited file out of the cache."""
    ids: dict[str, list[int | str]] = {}
    for image in read_coco(annotations).images:
        ids.setdefault(image.path.name, []).append(image.id)
    return ids
