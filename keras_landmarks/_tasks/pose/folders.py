"""Finding the splits of a COCO or YOLO-pose data set, or a project's labels."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io import read_coco, read_deeplabcut, read_sleap
from keras_landmarks.io.poses.deeplabcut import find_project
from keras_landmarks.io.poses.labels import PoseLabels, read_label_bytes
from keras_landmarks.io.poses.sleap import SLEAP_SUFFIX
from keras_landmarks.io.poses.yolo import read_yolo_pose, yolo_pose_splits
from keras_landmarks.io.splits import SPLIT_WORDS

EXPECTED = (
    "a COCO keypoint file or a YOLO-pose data.yaml with its images, "
    "or a DeepLabCut or SLEAP project"
)


def label_files(path: Path) -> list[Path]:
    """A DeepLabCut project's folder, or else YOLO-pose's YAML files, COCO files or SLEAP files."""
    if project := find_project(path):
        return [project]
    if path.is_file():
        return [path] if _is_yaml(path) or _is_json(path) or _is_sleap(path) else []
    top = sorted(file for file in path.glob("[!.]*") if file.is_file())
    described = [file for file in top if _is_yaml(file) and _mentions(file, "kpt.?shape")]
    if described:
        return described
    nested = sorted(path.glob("[!.]*/[!.]*"))
    files = [file for file in [*top, *nested] if _is_json(file) and file.is_file()]
    coco = {file for file in files if file.stem.lower() == "train" or holds_keypoints(file)}
    # A broken val.json must be reported, not passed over.
    files = [file for file in files if file in coco or (coco and file.stem.lower() in SPLIT_WORDS)]
    return files or list(filter(_is_sleap, top))


def find_splits(data: PoseData) -> dict[str, Callable[[], PoseLabels]]:
    """Maps each split's name to its reader. A single file is "train", whatever its name."""
    files = label_files(data.path)
    if not files:
        raise InputError(f"{data.path} holds no pose labels. Expected {EXPECTED}.")
    if files[0].is_dir():
        return {"train": partial(read_deeplabcut, files[0])}
    if _is_sleap(files[0]):
        chosen = _file_splits(files, data.path)
        return {name: partial(read_sleap, file) for name, file in chosen.items()}
    if _is_yaml(files[0]):
        file = _only(files, data.path, "YOLO-pose")
        return {name: partial(read_yolo_pose, file, split=name) for name in yolo_pose_splits(file)}
    return {
        name: partial(read_coco, file, images=data.images)
        for name, file in _file_splits(files, data.path).items()
    }


def unused_files(data: PoseData) -> list[Path]:
    """The COCO files that belong to no split."""
    files = [file for file in label_files(data.path) if _is_json(file)]
    used = _file_splits(files, data.path).values()
    return [file for file in files if file not in used]


def split_to_score(data: PoseData) -> PoseLabels:
    splits = find_splits(data)
    wanted = [data.split] if data.split else ["val", "test", "train"]
    name = next((name for name in wanted if name in splits), None)
    if name is None:
        raise InputError(f"{data.path} has no {wanted[0]} split. It has: {', '.join(splits)}.")
    return splits[name]()


def _file_splits(files: list[Path], folder: Path) -> dict[str, Path]:
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file.relative_to(folder)) if files[1:] else "train"].append(file)
    unnamed = by_split.pop("", [])
    if unnamed and "train" not in by_split:
        by_split["train"] = unnamed
    return {name: _only(found, folder, name) for name, found in by_split.items()}


def _only(files: list[Path], folder: Path, kind: str) -> Path:
    """`val.json` wins over `old_val.json`, and `data.yaml` over `data_copy.yaml`."""
    plain = [file for file in files if file.stem.lower() in (*SPLIT_WORDS, "data")]
    if len(plain or files) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in plain or files)
        raise InputError(f"{folder} has several {kind} files: {names}. Pass one, or move the rest.")
    return (plain or files)[0]


def _split_of(relative: Path) -> str:
    words = re.findall("[a-z]+", relative.as_posix().lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), "")


def holds_keypoints(file: Path) -> bool:
    return _mentions(file, '"keypoints"', '"images"')


def _mentions(file: Path, *patterns: str) -> bool:
    # Without its zero bytes, UTF-16 spells these words as UTF-8 does.
    content = read_label_bytes(file).replace(b"\0", b"")
    return all(re.search(pattern.encode(), content, re.IGNORECASE) for pattern in patterns)


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def _is_sleap(file: Path) -> bool:
    return file.suffix.lower() == SLEAP_SUFFIX


def _is_json(file: Path) -> bool:
    return file.suffix.lower() == ".json" and not file.name.lower().endswith(".mrk.json")
