"""DICOM: a folder that holds one series, or one multi-frame file. Its world is LPS.

Slices are placed here, from their positions, because ITK ignores gantry tilt and the order of
frames, and spreads a missing slice over the whole scan.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, voxel_spacing
from keras_landmarks.io._dicom_file import (
    Frame,
    assumed_affine,
    decode,
    is_dicom,
    read_header,
    stream_frames,
)
from keras_landmarks.io._types import StoredScan

#: How far a slice may lie from its even place, in slices. One missing slice gives 1/3 or more.
_UNEVENNESS = 0.25
#: How far the pixel steps of one stack may differ, in pixels. Headers round them.
_SAME_STEPS = 0.002


def is_multi_frame(path: Path) -> bool:
    try:
        return read_header(path).shape[2] > 1
    except InputError:
        return False


def open_multi_frame(path: Path) -> StoredScan:
    shape, frames, is_plain = read_header(path)
    if shape[2] < 2:
        raise InputError(f"{path} is one slice of a DICOM series. Give the folder of them all.")
    if not frames:
        affine = assumed_affine(path)
        size = " x ".join(f"{step:.4g}" for step in voxel_spacing(affine))
        warnings.warn(
            f"{path} does not say where each frame lies. They are taken as one even stack, with "
            f"voxels of {size} mm.",
            stacklevel=2,
        )
        return StoredScan(shape, affine, lambda: iter(decode(path, shape)))
    frames, affine = _in_order(path, _only_stack(path, frames))
    if not is_plain and len({frame.rescale for frame in frames}) > 1:
        raise InputError(f"{path} rescales each frame differently. Export it uncompressed.")

    def decoded() -> Iterator[np.ndarray]:
        pixels = decode(path, shape)
        return (pixels[frame.number] for frame in frames)

    slices = (lambda: stream_frames(path, frames)) if is_plain else decoded
    return StoredScan((*shape[:2], len(frames)), affine, slices)


def open_series(folder: Path) -> StoredScan:
    files = (read_header(path) for path in sorted(folder.iterdir()) if is_dicom(path))
    placed = [file.frames[0] for file in files if len(file.frames) == 1]
    frames, affine = _in_order(folder, _only_stack(folder, placed))
    return StoredScan(
        (*frames[0].size, len(frames)),
        affine,
        lambda: (decode(frame.path, (*frame.size, 1))[0] for frame in frames),
    )


def _only_stack(source: Path, frames: list[Frame]) -> list[Frame]:
    """Leaves out lone images, which are scouts and screen captures."""
    # Some anonymisers give every file a series of its own.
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
    stacks = [stack for alike in groups.values() for stack in alike if len(stack) > 1]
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
    """The frames along their normal, in the direction that a file has them, and their affine."""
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
