"""Reads DICOM, which is in LPS, from a folder with one series or from one multi-frame file.

The affine is computed here from the slice positions. ITK would ignore gantry tilt and the order of
frames, and would hide a missing slice by spacing the others evenly.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, voxel_spacing
from keras_landmarks.io.problems import truncated, warn
from keras_landmarks.io.scans.dicom_file import (
    DicomFile,
    Frame,
    assumed_affine,
    decode,
    is_dicom,
    read_header,
    stream_frames,
)
from keras_landmarks.io.scans.voxel_stream import first_bytes
from keras_landmarks.io.spatial_types import STACK, StoredScan

#: How far a slice may be from even spacing, in slices. A missing slice causes 1/3 or more.
_UNEVENNESS = 0.25
#: How much the pixel steps within one stack may differ, in pixels, since headers round them.
_SAME_STEPS = 0.002
#: A DICOM file starts with a 128-byte preamble, mostly zeros, followed by "DICM".
_MARK_ENDS = 132


def is_multi_frame(path: Path) -> bool:
    try:
        return read_header(path).shape[2] > 1
    except InputError:
        return False


def open_multi_frame(path: Path) -> StoredScan:
    file = read_header(path)
    shape, frames, is_plain = file.shape, file.frames, file.is_plain
    _warn_of_value_table(path, [file])
    if shape[2] < 2:
        raise InputError(f"{path} is one slice of a DICOM series. Give the folder of them all.")
    if not frames:
        affine = assumed_affine(path)
        steps = voxel_spacing(affine)
        warn(f"{path} does not say where each frame lies. They are taken as one even stack.")
        # ITK reports a spacing of 1 when the file states none.
        return StoredScan(shape, affine, lambda: iter(decode(path, shape)), STACK, 1 in steps)
    frames, affine = _in_order(path, _only_stack(path, frames))
    if not is_plain and len({frame.rescale for frame in frames}) > 1:
        raise InputError(f"{path} rescales each frame differently. Export it uncompressed.")

    def decoded() -> Iterator[np.ndarray]:
        pixels = decode(path, shape)
        return (pixels[frame.number] for frame in frames)

    slices = (lambda: stream_frames(path, frames)) if is_plain else decoded
    return StoredScan((*shape[:2], len(frames)), affine, slices)


def open_series(folder: Path) -> StoredScan:
    children = sorted(folder.iterdir())
    files = {path: read_header(path) for path in children if is_dicom(path)}
    _refuse_emptied_slices(list(files), [path for path in children if path not in files])
    placed = [file.frames[0] for file in files.values() if len(file.frames) == 1]
    volumes = [path for path, file in files.items() if file.shape[2] > 1]
    if len(files) == 1 or (len(volumes) == 1 and not _stacks(placed)):
        return open_multi_frame((volumes or list(files))[0])
    # Next to a series, a multi-frame file without positions is only a movie of that series.
    if (volumes and not _stacks(placed)) or any(files[path].frames for path in volumes):
        raise InputError(
            f"{folder} is not one scan: it holds multi-frame DICOM files, such as "
            f"{volumes[0].name}, and each is a scan of its own. Name the files, or move them up "
            "beside the other scans."
        )
    frames, affine = _in_order(folder, _only_stack(folder, placed))
    for path, file in files.items():
        if not file.frames and (file.series, file.shape) == (
            frames[0].series,
            (*frames[0].size, 1),
        ):
            warn(f"{path} does not say where it lies, and is left out.")
    _warn_of_value_table(folder, [files[frame.path] for frame in frames])
    return StoredScan(
        (*frames[0].size, len(frames)),
        affine,
        lambda: (decode(frame.path, (*frame.size, 1))[0] for frame in frames),
    )


def _refuse_emptied_slices(slices: list[Path], others: list[Path]) -> None:
    """Catches slices that lost their "DICM" mark. At the end of a series they leave no gap."""

    def pattern(path: Path) -> str:
        return re.sub(r"\d+", "0", path.name)

    def ending(path: Path) -> str:
        return path.suffix.lower() if re.fullmatch(r"\.[A-Za-z]\w{0,4}", path.suffix) else ""

    patterns, endings = set(map(pattern, slices)), set(map(ending, slices))
    # Some scanners name slices at random, and then a blank file of any name may be a slice.
    are_numbered = all("0" in name for name in patterns)
    for path in others:
        if path.name.startswith(".") or not path.is_file() or ending(path) not in endings:
            continue
        start = first_bytes(path, _MARK_ENDS)
        is_blank = not start.rstrip(b"DIC").strip(b"\0")
        is_lost = is_blank and ("0" in pattern(path) or not are_numbered)
        if not start.endswith(b"DICM") and (is_lost or pattern(path) in patterns):
            raise truncated(path)


def _warn_of_value_table(source: Path, files: list[DicomFile]) -> None:
    if any(file.has_value_table for file in files):
        warn(f"{source} has a modality LUT, which is not applied.")


def _stacks(frames: list[Frame]) -> list[list[Frame]]:
    """Groups parallel frames into stacks. Lone images, such as scouts and captures, are dropped."""
    # Some anonymisers give every file its own series UID, which then cannot group the frames.
    named = len({frame.series for frame in frames}) < len(frames)
    groups: dict[object, list[list[Frame]]] = defaultdict(list)
    for frame in frames:
        alike = groups[frame.series if named else "", frame.size]
        limit = _SAME_STEPS * np.abs(frame.steps).max()
        parallel = (stack for stack in alike if np.abs(stack[0].steps - frame.steps).max() <= limit)
        if stack := next(parallel, None):
            stack.append(frame)
        else:
            alike.append([frame])
    return [stack for alike in groups.values() for stack in alike if len(stack) > 1]


def _only_stack(source: Path, frames: list[Frame]) -> list[Frame]:
    stacks = _stacks(frames)
    if not stacks:
        raise InputError(
            f"{source} holds no DICOM series: no two slices state a position, with one orientation "
            "and one pixel spacing."
        )
    if len(stacks) > 1:
        found = ", ".join(f"{len(stack)} slices with {stack[0].name}" for stack in stacks[:5])
        raise InputError(
            f"{source} holds {len(stacks)} DICOM series ({found}). Give each its own folder."
        )
    return stacks[0]


def _in_order(source: Path, frames: list[Frame]) -> tuple[list[Frame], np.ndarray]:
    """Sorts the frames along their normal, keeping a file's direction, and adds their affine."""
    normal = np.cross(*frames[0].steps)
    frames = sorted(frames, key=lambda frame: frame.position @ normal)
    if frames[0].number > frames[-1].number:
        frames.reverse()
    matrix = np.column_stack([*frames[0].steps, _even_step(source, frames)])
    return frames, compose(matrix, frames[0].position)


def _even_step(source: Path, frames: list[Frame]) -> np.ndarray:
    positions = np.array([frame.position for frame in frames])
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    step = (positions[-1] - positions[0]) / len(gaps)
    if gaps.min() <= 0.01 * np.linalg.norm(step):
        first, second = (frame.name for frame in frames[gaps.argmin() :][:2])
        raise InputError(
            f"{source}: {first} and {second} lie at the same place. Remove the copy, or if the "
            "series has several phases or echoes, give each its own folder."
        )
    even = positions[0] + np.arange(len(frames))[:, None] * step
    if np.linalg.norm(positions - even, axis=1).max() > _UNEVENNESS * np.linalg.norm(step):
        worst = np.abs(gaps - np.median(gaps)).argmax()
        raise InputError(
            f"{source}: slices are missing or unevenly spaced. {frames[worst].name} and "
            f"{frames[worst + 1].name} are {gaps[worst]:.3g} mm apart, and most are "
            f"{np.median(gaps):.3g} mm."
        )
    return step
