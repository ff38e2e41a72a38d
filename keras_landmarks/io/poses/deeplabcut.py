"""Reads the labels of a DeepLabCut project from its CSV files.

The `.h5` copies are never opened: pandas keeps pickles in them, which could run code.
"""

import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import image_size
from keras_landmarks.io.points.cells import Row, is_missing, is_number, read_numbers, read_rows
from keras_landmarks.io.poses.labels import PoseLabels, Remarks, is_there, name_keys
from keras_landmarks.io.poses.projects import LabelledFrame, animal_skeleton, project_labels
from keras_landmarks.io.text import plain, read_yaml

CONFIG, LABELS_FOLDER, LABELS_STEM = "config.yaml", "labeled-data", "collecteddata"
#: The "individual" that holds the points of the scene, such as an arena's corners.
SCENE = "single"

#: For each (individual, body part): its x and y in every row.
Columns = dict[tuple[str, str], np.ndarray]


def find_project(path: Path) -> Path | None:
    """The folder at `path`, if it is a project, its folder of labels or that of one video."""
    folder = path.parent if path.name.lower() == CONFIG else path
    return folder if _label_files(folder, ".csv") or _label_files(folder, ".h5") else None


def read_deeplabcut(path: str | Path) -> PoseLabels:
    """Reads a DeepLabCut project of one animal or several.

    Args:
        path: The project's folder or its `config.yaml`, or one of its folders of labels.

    Raises:
        ValueError: It has no labels, or a file is ambiguous or damaged.
    """
    folder = find_project(Path(path))
    if folder is None:
        raise InputError(f"{path} is not a DeepLabCut project: it has no {LABELS_FOLDER} labels.")
    above = [
        x.parent for x in (folder.resolve(), folder.resolve().parent) if x.name == LABELS_FOLDER
    ]
    described = (above or [folder])[0] / CONFIG
    config = read_yaml(described) if described.exists() else None
    config, remarks = config if isinstance(config, dict) else {}, Remarks()
    tables = {file: _read_table(file) for file in _chosen_files(folder, config.get("scorer"))}
    found = [part for _, columns in tables.values() for who, part in columns if who != SCENE]
    names = _body_parts(config, found, remarks)
    frames = []
    for file, (images, columns) in tables.items():
        frames += _frames(file, images, _poses(file, columns, names, len(images), remarks), remarks)
    links = [link for link in _listed(config, "skeleton") if isinstance(link, list)]
    pairs = [[str(end) for end in link] for link in links if len(link) == 2]
    edges = [[*map(names.index, pair)] for pair in pairs if set(pair) <= set(names)]
    return project_labels(folder, animal_skeleton(folder, names, edges), frames, remarks.warnings())


def _label_files(folder: Path, suffix: str) -> list[Path]:
    root = folder / LABELS_FOLDER if (folder / LABELS_FOLDER).is_dir() else folder
    files = root.glob("[!.]*/*" if root.absolute().name == LABELS_FOLDER else "*")
    return sorted(
        x for x in files if x.name.lower().startswith(LABELS_STEM) and x.suffix.lower() == suffix
    )


def _chosen_files(folder: Path, scorer: Any) -> list[Path]:
    """One file for each video. Of several people's, that is the project's own scorer's."""
    tables, chosen = _label_files(folder, ".csv"), []
    for video in sorted({file.parent for file in tables + _label_files(folder, ".h5")}):
        files = [file for file in tables if file.parent == video]
        if not files:
            raise InputError(
                f"{video} has its labels only as .h5. Open them in DeepLabCut and save them, "
                "which writes the CSV file too."
            )
        files = [x for x in files if x.stem.lower() == f"{LABELS_STEM}_{scorer}".lower()] or files
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise InputError(f"{video} has {names}. Name the scorer in {CONFIG}, or keep one.")
        chosen += files
    return chosen


def _listed(config: dict[str, Any], key: str) -> list[Any]:
    return config[key] if isinstance(config.get(key), list) else []


def _body_parts(config: dict[str, Any], found: list[str], remarks: Remarks) -> list[str]:
    stated = _listed(config, "bodyparts")
    if config.get("multianimalproject") or not stated:
        stated = _listed(config, "multianimalbodyparts") or stated
    names = list(dict.fromkeys(map(str, stated or found)))
    known = set(name_keys(names))
    for part in dict.fromkeys(found):
        if name_keys([part])[0] not in known:
            remarks.add(f"is labelled, but left out, as {CONFIG} does not list it", repr(part))
    return names


def _read_table(file: Path) -> tuple[list[str], Columns]:
    """Returns each row's image name, and the numbers."""
    rows = read_rows(file)
    start = next((at for at, row in enumerate(rows) if plain(row.filled[0]) == "coords"), 0)
    headings = {plain(row.filled[0]): row for row in rows[: start + 1]}
    if not headings.keys() >= {"bodyparts", "coords"}:
        raise InputError(f"{file} lacks DeepLabCut's heading rows, 'bodyparts' and 'coords'.")
    axes, rows = [cell.lower() for cell in rows[start].cells], rows[start + 1 :]
    places: dict[tuple[str, str], dict[str, int]] = {}
    for at, axis in enumerate(axes):
        if axis in ("x", "y"):
            who = headings.get("individuals", Row(0, [])).cell(at)
            key = who, headings["bodyparts"].cell(at)
            if not key[1] or places.setdefault(key, {}).setdefault(axis, at) != at:
                raise InputError(f"{file}: column {at + 1} has no body part, or repeats one.")
    if not places or any(len(own) < 2 for own in places.values()):
        raise InputError(f"{file} must have a column x and a column y for each body part.")
    columns = [own[axis] for own in places.values() for axis in "xy"]
    images = [_image_name(file, row, min(columns), len(axes)) for row in rows]
    numbers = read_numbers(file, rows, columns, 2).reshape(len(rows), len(places), 2)
    return images, dict(zip(places, numbers.swapaxes(0, 1), strict=True))


def _image_name(file: Path, row: Row, first_number: int, width: int) -> str:
    """The path is in one cell, with either kind of slash, or in three."""
    name = PureWindowsPath(*row.cells[:first_number]).name
    if is_missing(name) or is_number(name):
        raise InputError(f"{file}, line {row.line}: the row names no image.")
    if len(row.cells) < width or any(row.cells[width:]):
        raise InputError(
            f"{file}, line {row.line}: the row has {len(row.cells)} cells, and the heading {width}."
        )
    return name


def _poses(
    file: Path, columns: Columns, names: list[str], count: int, remarks: Remarks
) -> np.ndarray:
    """(rows, individuals, K, 2)."""
    individuals = list(dict.fromkeys(who for who, _ in columns if who != SCENE))
    poses = np.full((count, len(individuals), len(names), 2), np.nan)
    index_of = {key: index for index, key in enumerate(name_keys(names))}
    for (who, part), points in columns.items():
        index = names.index(part) if part in names else index_of.get(name_keys([part])[0])
        if who == SCENE:
            remarks.add("belongs to no animal, and is left out", repr(part))
        elif index is not None:
            poses[:, individuals.index(who), index] = points
    if np.isfinite(poses).any() or not any(np.isfinite(x).any() for x in columns.values()):
        return poses
    raise InputError(f"{file} labels none of the animals' body parts: {', '.join(names)}.")


def _frames(
    file: Path, images: list[str], poses: np.ndarray, remarks: Remarks
) -> list[LabelledFrame]:
    frames, video = [], file.parent.name
    by_case = {path.name.lower(): path for path in file.parent.iterdir()}
    for name, points in zip(images, poses, strict=True):
        # DeepLabCut writes a row for every extracted frame, so an empty one may hold animals.
        if not np.isfinite(points).any():
            remarks.add("has no point, and is left out", f"{video}/{name}")
            continue
        path, size = file.parent / name, None
        path = path if is_there(path) else by_case.get(name.lower(), path)
        with suppress(InputError, OSError):  # `check` names an image that cannot be read.
            size = image_size(path)
        digits = re.findall(r"\d{1,12}", path.stem)
        number = int(digits[-1]) if digits else None
        frames.append(LabelledFrame(path, video, number, size, points, np.zeros(len(points), bool)))
    return sorted(frames, key=lambda frame: (frame.number or 0, frame.path))
