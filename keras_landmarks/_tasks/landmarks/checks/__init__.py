"""Checks a folder of scans and points. An error means that training would go wrong."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_landmarks._geometry.affines import best_fit, index_to_mm
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Finding, collect_remarks
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS, open_source
from keras_landmarks._tasks.landmarks.checks import placement, surfaces
from keras_landmarks._tasks.landmarks.checks.shapes import check_shapes, shape_size
from keras_landmarks._tasks.landmarks.examples import (
    LabelledScans,
    gather,
    listing,
    no_labelled_scan,
    pair_files,
    read_points,
)
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks.io import Landmarks
from keras_landmarks.io.points.matching import coincident_points, match_by_name
from keras_landmarks.io.scans.placement import with_orientation
from keras_landmarks.io.scans.read_write import load_scan

#: Two labels are the same landmark if they lie this close, as a share of the shape's size.
_SAME_PLACE = 0.25
MAX_CHECKED_VOXELS = 128**3


def check_scans(data: LandmarksData) -> list[Finding]:
    """Lists errors before warnings. One faulty file never hides the faults of the others."""
    findings: list[Finding] = []
    pairs: dict[Path, list[Path]] = {}
    strays: list[Path] = []
    with collect_remarks(findings, data.path):
        pairs, strays = pair_files(data)
    read = {}
    for scan, files in pairs.items():
        if files:
            with collect_remarks(findings, files[0]):
                read[scan] = read_points(data, scan, files)
    labelled = gather(data, pairs, read)
    if not (labelled.cases or any(finding.severity == "error" for finding in findings)):
        findings.append(Finding("error", data.path, no_labelled_scan(data, len(pairs))))
    findings += [Finding("warning", path, "no scan has this file's stem.") for path in strays]
    findings += _check_rows({pairs[scan][0]: landmarks for scan, landmarks in read.items()})
    if labelled.cases:
        skipped = [scan.name for scan in labelled.unlabelled if scan in read or not pairs[scan]]
        if skipped:
            message = f"unlabelled scans are skipped ({len(skipped)}): {listing(skipped, 20)}."
            findings.append(Finding("warning", data.path, message))
        findings += _check_labels(data, {c.points_path: read[c.source] for c in labelled.cases})
        findings += check_shapes(labelled.names, labelled.cases)
        findings += _check_voxels(data, labelled)
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity)


def _check_voxels(data: LandmarksData, labelled: LabelledScans) -> list[Finding]:
    findings: list[Finding] = []
    summaries, fits = [], []
    for case in track(labelled.cases, "Checking scans"):
        with collect_remarks(findings, case.source):
            if surface := SCAN_KINDS.of(case.source).surface(case.source, data):
                fits.append(surfaces.fit_to_surface(case, surface))
                continue
            stored = with_orientation(case.source, open_source(case.source, data), data.orientation)
            scan = load_scan(case.source, stored, shrink_to_mm=None, max_voxels=MAX_CHECKED_VOXELS)
            summaries.append(placement.summarise_scan(case, scan))
    findings += placement.check_placement(labelled.names, summaries)
    findings += surfaces.check_surfaces(fits)
    return [*findings, *placement.check_duplicates(summaries)]


def _check_rows(files: Mapping[Path, Landmarks]) -> Iterator[Finding]:
    counts = [len(landmarks.names) for landmarks in files.values() if landmarks.names]
    for path, landmarks in files.items():
        count = len(landmarks.names)
        if not count:
            yield Finding("warning", path, "holds no points, only a header.")
        elif not landmarks.labelled.any():
            yield Finding("warning", path, f"none of its {count} points is placed.")
        elif doubt := coincident_points(landmarks):
            # Where points are numbered by row, one row too many renames all that follow it.
            is_numbered = landmarks.names == [str(row + 1) for row in range(count)]
            is_extra = is_numbered and count > np.median(counts)
            yield Finding("error" if is_extra else "warning", path, doubt)


def _check_labels(data: LandmarksData, files: Mapping[Path, Landmarks]) -> Iterator[Finding]:
    names, points, listed = match_by_name(files)
    placed = np.isfinite(points[..., 0])

    def named(mask: np.ndarray) -> str:
        return listing([repr(names[index]) for index in np.flatnonzero(mask)])

    if (never := ~placed.any(axis=0)).any():
        yield Finding("warning", data.path, f"placed in no scan, so not learnt: {named(never)}.")
    if len(files) == 1:
        return
    for row, path in enumerate(files):
        others = np.delete(listed, row, axis=0)
        usual = others.mean(axis=0) > 0.5
        rare = listed[row] & (others.mean(axis=0) < 0.5)
        lacking = ~listed[row] & usual
        unplaced = listed[row] & ~placed[row] & ~never
        if rare.any() and lacking.any():
            is_respelt = _is_respelt(points[row], np.delete(points, row, axis=0), rare, lacking)
            yield Finding(
                "error" if is_respelt else "warning",
                path,
                f"its labels differ from the other files': it has {named(rare)} but lacks "
                f"{named(lacking)}. Points are matched by name.",
            )
        elif rare.any():
            yield Finding("warning", path, f"has labels that most files lack: {named(rare)}.")
        elif lacking.any():
            yield Finding("warning", path, f"lacks labels that most files have: {named(lacking)}.")
        if unplaced.any():
            yield Finding("warning", path, f"not placed, so not trained on: {named(unplaced)}.")


def _is_respelt(
    points: np.ndarray, others: np.ndarray, rare: np.ndarray, lacking: np.ndarray
) -> bool:
    """Whether the rare labels are the lacking landmarks under other names.

    They may instead be different landmarks, as in scans of different parts of a spine.
    """
    other = max(others, key=lambda other: np.isfinite(other[lacking]).sum())
    if np.isfinite(points + other).all(axis=1).sum() < 3:
        # With too few shared points to align, equal counts suggest that the labels were renamed.
        return bool(rare.sum() == lacking.sum())
    expected = index_to_mm(other[lacking], best_fit(other, points))
    limit = _SAME_PLACE * shape_size(points)
    return any((np.linalg.norm(expected - point, axis=1) < limit).any() for point in points[rare])
