"""Finds points outside their scan or off the specimen, LPS/RAS mix-ups, and duplicate scans.

No rule assumes an anatomy. A point is off the specimen only in empty space that the specimen does
not enclose, and otherwise its surroundings are compared with the same landmark in other scans.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import (
    depth_inside_mm,
    mm_to_index,
    nearest_axes,
    voxel_spacing,
)
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.landmarks.checks.intensities import (
    find_matter,
    normalised,
    without_padding,
)
from keras_landmarks._tasks.landmarks.checks.shapes import median_of_known
from keras_landmarks._tasks.landmarks.examples import LabelledScan, listing
from keras_landmarks.io import Scan
from keras_landmarks.io.spatial_types import RAS_TO_LPS

#: The radii of the spheres that are sampled around a point, as shares of the scan's extent.
_RADII = np.array([0.5, 1, 2, 4]) / 80
#: A point is in empty space if this many of the smallest spheres are empty.
_NEAR = 3
_STEPS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
_DIRECTIONS = _STEPS / np.linalg.norm(_STEPS, axis=1, keepdims=True)
#: Surroundings are unusual if they differ from the typical ones by this multiple of the usual
#: difference, which is taken to be at least the second value.
_UNLIKE, _LEAST_DIFFERENCE = 3, 0.02
_POINTS_TO_BE_SURE = 8
_MIX_UP = "With x and y negated they fit, so this is likely an LPS/RAS mix-up."


@dataclass(frozen=True)
class _Reading:
    """Where the points lie in one coordinate system. An unplaced point is NaN or False."""

    #: (K,) distances to the scan. They are 0 inside it, and within one voxel of it.
    outside_mm: np.ndarray
    in_empty_space: np.ndarray
    #: The mean and the spread of the normalised intensity on each sphere.
    surroundings: np.ndarray

    @property
    def lost(self) -> np.ndarray:
        return (self.outside_mm > 0) | self.in_empty_space

    def share(self, mask: np.ndarray) -> float:
        return float(mask.sum() / np.isfinite(self.outside_mm).sum())


@dataclass(frozen=True)
class ScanSummary:
    """Everything the checks need from one scan, so that only one scan is in memory at a time."""

    case: LabelledScan
    longest_side_mm: float
    stated: _Reading
    #: With x and y negated, as if LPS and RAS had been mixed up.
    flipped: _Reading
    #: Two fingerprints of the voxels: in the file's axis order, and in the world's.
    fingerprints: np.ndarray


def summarise_scan(case: LabelledScan, scan: Scan) -> ScanSummary:
    finite = np.isfinite(scan.array)
    values = scan.array[finite].astype(np.float32) if finite.any() else np.zeros(1)
    if values.min() == values.max():
        raise InputError(f"{case.source} is blank: all its voxels have one value.")
    array, padding = without_padding(np.where(finite, scan.array, values.min()).astype(float))
    scan = Scan(normalised(array), scan.affine)
    both_ways = case.points, case.points @ RAS_TO_LPS[:3, :3]
    matter = find_matter(scan.array)
    stated, flipped = (_reading(points, scan, matter) for points in both_ways)
    # A specimen on a masked-out background looks like a padded field of view, and its tissue like
    # air. In that case everything but the padding counts as matter.
    if padding.any() and stated.in_empty_space.any() and flipped.lost.any():
        stated, flipped = (_reading(points, scan, ~padding) for points in both_ways)
    longest_side_mm = float((voxel_spacing(scan.affine) * scan.shape).max())
    fingerprints = np.array([_fingerprint(scan.array), _fingerprint(_in_world_order(scan))])
    return ScanSummary(case, longest_side_mm, stated, flipped, fingerprints)


def check_placement(names: Sequence[str], scans: Sequence[ScanSummary]) -> Iterator[Finding]:
    sound = [item for item in scans if item.stated.share(item.stated.lost) <= 0.5]
    # It takes three scans to tell which one is the odd one out.
    typical, usual = _typical_surroundings(sound) if len(sound) >= 3 else (None, 0.0)
    for item in scans:
        peers = [other.stated for other in sound if other is not item]
        if fault := _misplaced_whole(item, peers) or _unlike_others(item, typical, usual):
            yield fault
        else:
            yield from _misplaced_points(names, item, peers)


def check_duplicates(scans: Sequence[ScanSummary]) -> Iterator[Finding]:
    fingerprints = np.array([item.fingerprints for item in scans])
    points = np.array([item.case.points for item in scans])
    for index, item in enumerate(scans):
        gaps = np.abs(fingerprints[:index] - item.fingerprints).max(axis=-1).min(axis=-1)
        same_points = np.isclose(points[:index], points[index], 0, 1e-6, equal_nan=True)
        if (same := np.flatnonzero(gaps < 1e-3)).size:
            message = (
                f"a duplicate of {scans[same[0]].case.source.name}: the voxels are the same. "
                "If one is held back and the other trained on, the score will flatter the model."
            )
            yield Finding("warning", item.case.source, message)
        elif (same := np.flatnonzero(same_points.all(axis=(1, 2)))).size:
            other = scans[same[0]].case.points_path
            message = f"the same points as {other.name}, for another scan."
            yield Finding("warning", item.case.points_path, message)


def _misplaced_whole(item: ScanSummary, peers: Sequence[_Reading]) -> Finding | None:
    stated, flipped, path = item.stated, item.flipped, item.case.points_path
    outside, lost = stated.outside_mm > 0, stated.share(stated.lost)
    flip_mends = flipped.share(flipped.lost) <= min(lost / 4, 0.1)
    if lost <= 0.5 and not (flip_mends and lost > 0.25 and stated.lost.sum() >= 3):
        return None
    count = np.isfinite(stated.outside_mm).sum()
    places = {"outside it": outside.sum(), "off the specimen": stated.in_empty_space.sum()}
    where = " and ".join(f"{n} of {count} {place}" for place, n in places.items() if n)
    message = f"the points do not line up with {item.case.source.name}: {where}. "
    if flip_mends:
        return Finding("error" if lost > 0.5 else "warning", path, message + _MIX_UP)
    if stated.share(outside) > 0.5 and flipped.share(flipped.outside_mm > 0) < 0.1:
        advice = (
            "An LPS/RAS mix-up is not the whole cause: with x and y negated they lie inside, but "
            "off the specimen. They may have been placed on a moved or resampled copy of the scan."
        )
    elif stated.share(outside) <= 0.75 and stated.share(stated.in_empty_space) <= 0.1:
        return Finding("warning", path, message + "The rest lie on the specimen. Is it cropped?")
    else:
        advice = "Check that they belong to this scan, and are millimetres, not voxel indices."
    # A few landmarks can lie in space on purpose, if they do so in every scan.
    sure = bool(peers) or stated.share(outside) > 0.5 or count >= _POINTS_TO_BE_SURE
    return Finding("error" if sure else "warning", path, message + advice)


def _unlike_others(item: ScanSummary, typical: np.ndarray | None, usual: float) -> Finding | None:
    """Finds wrong points that stay on the specimen, as when a head at the origin is flipped."""
    if typical is None or not (stated := _difference(item.stated, typical)) > _UNLIKE * usual:
        return None
    message = f"the points' surroundings in {item.case.source.name} are unlike the other scans'. "
    flipped = _difference(item.flipped, typical)
    if flipped < stated / 2 and item.flipped.lost.sum() <= item.stated.lost.sum():
        sure = flipped < 2 * usual and np.isfinite(item.stated.outside_mm).sum() >= 3
        return Finding("error" if sure else "warning", item.case.points_path, message + _MIX_UP)
    if (off := item.stated.in_empty_space).sum() >= 3 and item.stated.share(off) > 0.1:
        message += f"{off.sum()} lie off the specimen. Check that they belong to this scan."
        return Finding("error", item.case.points_path, message)
    message += "The points may be shifted, or the scan may have another contrast."
    return Finding("warning", item.case.points_path, message)


def _misplaced_points(
    names: Sequence[str], item: ScanSummary, peers: Sequence[_Reading]
) -> Iterator[Finding]:
    path, outside_mm = item.case.points_path, item.stated.outside_mm
    if outside := np.flatnonzero(outside_mm > 0).tolist():
        found = listing([f"{names[index]!r} (by {outside_mm[index]:.3g} mm)" for index in outside])
        # Cropping leaves a point just outside. A typing mistake or a code like -999 leaves it far.
        is_far = np.nanmax(outside_mm) > item.longest_side_mm
        yield Finding("error" if is_far else "warning", path, f"points outside the scan: {found}.")
    empty_in_most = sum(peer.in_empty_space.astype(int) for peer in peers) > len(peers) / 2
    if off := np.flatnonzero(item.stated.in_empty_space & np.logical_not(empty_in_most)).tolist():
        found = listing([repr(names[index]) for index in off])
        yield Finding("warning", path, f"points off the specimen, in empty space: {found}.")


def _typical_surroundings(scans: Sequence[ScanSummary]) -> tuple[np.ndarray, float]:
    typical = median_of_known(np.array([item.stated.surroundings for item in scans]))
    differences = np.array([_difference(item.stated, typical) for item in scans])
    return typical, float(np.fmax(median_of_known(differences[:, None])[0], _LEAST_DIFFERENCE))


def _difference(reading: _Reading, typical: np.ndarray) -> float:
    gaps = np.abs(reading.surroundings - typical)
    return float(np.nanmean(gaps)) if np.isfinite(gaps).any() else np.nan


def _reading(points_mm: np.ndarray, scan: Scan, matter: np.ndarray) -> _Reading:
    spacing = voxel_spacing(scan.affine)
    depth_mm = depth_inside_mm(points_mm, scan.shape, scan.affine)
    inside = depth_mm >= -spacing.max()
    radii = _RADII * np.cbrt((spacing * scan.shape).prod())

    def voxels(positions_mm: np.ndarray) -> np.ndarray:
        indices = mm_to_index(positions_mm, scan.affine).round()
        return np.moveaxis(indices.clip(0, np.subtract(scan.shape, 1)).astype(int), -1, 0)

    spheres = voxels(points_mm[inside, None, None] + radii[:, None, None] * _DIRECTIONS)
    samples = scan.array[*spheres].clip(0, 1)
    surroundings = np.full((len(points_mm), 2 * len(radii)), np.nan)
    surroundings[inside] = np.hstack([samples.mean(axis=-1), samples.std(axis=-1)])
    near_matter = matter[*spheres[:, :, :_NEAR]].any(axis=(1, 2))
    in_empty_space = np.zeros(len(points_mm), bool)
    in_empty_space[inside] = [
        not (near or _is_enclosed(matter, index))
        for near, index in zip(near_matter, voxels(points_mm[inside]).T, strict=True)
    ]
    return _Reading(np.where(inside, 0, -depth_mm), in_empty_space, surroundings)


def _is_enclosed(matter: np.ndarray, index: np.ndarray) -> bool:
    """Whether matter touches the voxel, or flanks it along two axes, as in a sinus."""
    if matter[tuple(slice(max(i - 1, 0), i + 2) for i in index)].any():
        return True
    i, j, k = index
    lines = zip((matter[:, j, k], matter[i, :, k], matter[i, j, :]), index, strict=True)
    return sum(bool(line[:at].any() and line[at:].any()) for line, at in lines) >= 2


def _in_world_order(scan: Scan) -> np.ndarray:
    order, opposed = nearest_axes(np.eye(3), scan.affine)
    return np.flip(scan.array.transpose(order), tuple(np.flatnonzero(opposed).tolist()))


def _fingerprint(array: np.ndarray) -> np.ndarray:
    """Uses random projections, which unlike a hash survive the rounding of another file format."""
    rng = np.random.default_rng(0)
    first, second, third = (rng.standard_normal((size, 8)) for size in array.shape)
    standard = (array - array.mean(dtype=float)) / array.std(dtype=float)
    return np.einsum("ijn,in,jn->n", standard @ third, first, second) / np.sqrt(array.size)
