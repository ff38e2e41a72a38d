"""Which images a folder holds, and which mask belongs to each."""

import re
from dataclasses import dataclass
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.findings import Finding
from keras_landmarks.io.images.read import find_images
from keras_landmarks.io.splits import SPLIT_NAMES

EXPECTED = "a folder `images` beside a folder `labels` or `masks` of images with the same names"
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("labels", "masks", "label", "mask", "annotations")
TRAIN, VAL = SPLIT_NAMES["train"], SPLIT_NAMES["val"] + SPLIT_NAMES["test"]
MASK_ENDING = re.compile(r"[-_. ](masks?|labels?|seg|gt)$")


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path


def locate(root: Path, splits: tuple[str, ...]) -> tuple[Path, Path] | None:
    """Finds the image and mask folders of a split named in `splits`, or else those in `root`."""
    split = _child(root, splits)
    images, masks = _child(root, IMAGE_FOLDERS), _child(root, MASK_FOLDERS)
    layouts = [
        (_child(split, IMAGE_FOLDERS), _child(split, MASK_FOLDERS)),
        (_child(images, splits), _child(masks, splits)),
        (images, masks),
    ]
    return next(((a, b) for a, b in layouts if a and b and find_images(b)), None)


def find_pairs(root: Path, splits: tuple[str, ...]) -> tuple[list[Pair], list[Finding]]:
    folders = locate(root, splits)
    if folders is None:
        raise InputError(
            f"{root} holds no images with masks. Expected {EXPECTED}, here or in `{splits[0]}`."
        )
    images, findings = _by_stem(folders[0], {})
    masks, more = _by_stem(folders[1], images)
    findings += more
    for files, partners, lack in [
        (images, masks, f"has no mask in {folders[1]}, and is skipped."),
        (masks, images, f"has no image in {folders[0]}, and is skipped."),
    ]:
        findings += [
            Finding("warning", files[stem], lack) for stem in files if stem not in partners
        ]
    pairs = [Pair(path, masks[stem]) for stem, path in images.items() if stem in masks]
    if not pairs:
        raise InputError(f"No mask in {folders[1]} has the name of an image in {folders[0]}.")
    return pairs, findings


def images_to_predict(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    images = _without_results(find_images(path))
    return images or _without_results(find_images(_child(path, IMAGE_FOLDERS) or path))


def result_names(stem: str) -> list[str]:
    return [f"{stem}_labels.png", f"{stem}_overlay.png"]


def instance_result_names(stem: str) -> list[str]:
    return [f"{stem}_labels.tif", f"{stem}_overlay.png", f"{stem}_objects.csv"]


def _without_results(images: list[Path]) -> list[Path]:
    """Skips the output of `predict`, which is a label image together with its overlay."""
    names = {path.name for path in images}

    def is_result(path: Path) -> bool:
        stem = path.stem.rpartition("_")[0]
        pairs = result_names(stem), instance_result_names(stem)[:2]
        return any(path.name in pair and names.issuperset(pair) for pair in pairs)

    return [path for path in images if not is_result(path)]


def _by_stem(folder: Path, images: dict[str, Path]) -> tuple[dict[str, Path], list[Finding]]:
    """Maps stems to files. A mask named "a_mask" gets the stem "a", if `images` has that stem."""
    files: dict[str, Path] = {}
    findings = []
    for path in find_images(folder):
        stem = path.stem.casefold()
        if stem not in images and MASK_ENDING.sub("", stem) in images:
            stem = MASK_ENDING.sub("", stem)
        if files.setdefault(stem, path) != path:
            message = f"stands for the same image as {files[stem].name}. Remove or rename one."
            findings.append(Finding("error", path, message))
    return files, findings


def _child(folder: Path | None, names: tuple[str, ...]) -> Path | None:
    if folder is None or not folder.is_dir():
        return None
    children = {path.name.casefold(): path for path in folder.iterdir() if path.is_dir()}
    return next((children[name] for name in names if name in children), None)
