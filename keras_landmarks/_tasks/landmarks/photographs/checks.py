"""Checks a folder of photographs and TPS files. An error means that training would go wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import (
    best_fit,
    depth_inside_mm,
    index_to_mm,
    mm_to_index,
)
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Finding, collect_error, collect_remarks
from keras_landmarks._tasks.landmarks.checks.shapes import check_shapes, shape_size
from keras_landmarks._tasks.landmarks.examples import listing
from keras_landmarks._tasks.landmarks.photographs.examples import (
    LabelledPhotograph,
    pair_records,
    tps_files,
)
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks.io.images.read import find_images
from keras_landmarks.io.tps_folders import read_entries

#: Each landmark's surroundings are sampled on this grid, in units of the shape's size.
_PATCH = np.stack(np.meshgrid(*[np.linspace(-0.15, 0.15, 9)] * 2), -1).reshape(-1, 2)
_MOST_PATCHES = 60
#: With y counted from the top, the surroundings must agree this much better to call it a fault.
_CLEARLY_BETTER = 0.15
#: A record agrees with the others by less than this share of their usual agreement.
_UNLIKE, _LEAST_AGREEMENT = 0.35, 0.5
_OUTSIDE_PIXELS, _TINY = 2, 0.005


def check_photographs(data: LandmarksData) -> list[Finding]:
    """Lists errors before warnings. One faulty file never hides the faults of the others."""
    findings: list[Finding] = []
    entries = []
    cases: list[LabelledPhotograph] = []
    for path in tps_files(data):
        with collect_remarks(findings, path):
            entries += read_entries(path)
    if entries:
        with collect_remarks(findings, data.path):
            cases, faults = pair_records(data, entries, data.exif)
            findings += [Finding("error", data.path, fault) for fault in faults]
    if cases:
        is_whole = not any(finding.severity == "error" for finding in findings)
        findings += _check_coverage(data.path, cases) if is_whole else []
        findings += _check_repeats(cases)
        outside = {case: fault for case in cases if (fault := _outside(case))}
        findings += outside.values()
        findings += check_shapes(cases[0].names, cases)
        findings += _check_pixels(data.path, [case for case in cases if case not in outside])
    return sorted(dict.fromkeys(findings), key=lambda finding: finding.severity)


def _check_coverage(root: Path, cases: list[LabelledPhotograph]) -> Iterator[Finding]:
    used = {case.source for case in cases}
    images = [image for folder in {x.parent for x in used} for image in find_images(folder)]
    if skipped := sorted(image.name for image in images if image not in used):
        message = f"unlabelled photographs are skipped ({len(skipped)}): {listing(skipped, 20)}."
        yield Finding("warning", root, message)
    if gappy := [case.source.name for case in cases if not case.placed.all()]:
        yield Finding("warning", root, f"missing points are not trained on: {listing(gappy)}.")
    unscaled = [case.source.name for case in cases if not case.mm_per_unit]
    if 0 < len(unscaled) < len(cases):
        message = f"some records have no SCALE=, so the scores are in pixels: {listing(unscaled)}."
        yield Finding("warning", root, message)


def _check_repeats(cases: list[LabelledPhotograph]) -> Iterator[Finding]:
    by_image = defaultdict(list)
    for case in cases:
        by_image[case.source].append(case)
    for image, (first, *others) in by_image.items():
        if not others:
            continue
        gaps = np.linalg.norm([other.points - first.points for other in others], axis=-1)
        gap = np.nanmean(gaps) if np.isfinite(gaps).any() else 0
        message = f"it has {len(others) + 1} records, {gap:.3g} px apart. "
        if gap > shape_size(first.points) > 0:
            advice = "A photograph must show one specimen: crop it, or correct IMAGE=."
            yield Finding("error", image, message + advice)
        else:
            yield Finding("warning", image, message + "All are used, on one side of any split.")


def _outside(case: LabelledPhotograph) -> Finding | None:
    depths = depth_inside_mm(case.points, case.size, case.affine)
    height, width = case.size
    if (outside := depths < -_OUTSIDE_PIXELS).any():
        is_wrong = outside.sum() > case.placed.sum() / 4 or np.nanmin(depths) < -max(case.size) / 4
        names = listing([repr(case.names[index]) for index in np.flatnonzero(outside)])
        message = (
            f"points of {case.place} lie outside its {width} x {height} pixels: {names}. "
            "Was it resized or cropped after labelling?"
        )
        return Finding("error" if is_wrong else "warning", case.source, message)
    if case.placed.sum() > 2 and np.nanmax(case.points) < max(4 * _TINY * max(case.size), 2):
        message = (
            f"the points of {case.place} all lie in its corner. TPS holds pixels: these seem to "
            "have been multiplied by a scale, or aligned."
        )
        return Finding("error", case.source, message)
    return None


def _check_pixels(root: Path, cases: Sequence[LabelledPhotograph]) -> list[Finding]:
    """Compares each landmark's surroundings between photographs, as read and with y reversed."""
    findings: list[Finding] = []
    patches = {}
    seen: dict[bytes, Path] = {}
    fullest = max(cases, key=lambda case: case.placed.sum(), default=None)
    for case in track(cases, "Checking photographs"):
        assert fullest is not None
        with collect_error(findings, case.source):
            picture = Image.fromarray(case.read()).convert("L")
            if len(set(picture.getextrema())) == 1:
                raise InputError(f"{case.source} is blank: all its pixels have one value.")
            original = seen.setdefault(picture.resize((16, 16)).tobytes(), case.source)
            if original != case.source:
                message = (
                    f"a duplicate of {original.name}. If one is held back and the other trained "
                    "on, the score will flatter the model."
                )
                findings.append(Finding("warning", case.source, message))
            if (case.placed & fullest.placed).sum() > 2 and shape_size(case.points):
                patches[case] = _surroundings(case, picture, fullest.points)
    if len(patches) < 4:
        return findings
    stated, reversed_y = map(_agreement, np.swapaxes(np.array([*patches.values()]), 0, 1))
    if np.median(reversed_y - stated) > _CLEARLY_BETTER:
        message = (
            "the points fit the photographs far better with y counted down from the top edge. "
            "TPS counts it up from the bottom, so write the height minus y."
        )
        return [*findings, Finding("error", root, message)]
    usual = np.median(stated)
    for case, agreement in zip(patches, stated, strict=True):
        if usual > _LEAST_AGREEMENT and agreement < _UNLIKE * usual:
            message = (
                f"the surroundings of the points of {case.place} are unlike the other "
                "photographs'. Check that they belong to it, at this size and turn."
            )
            findings.append(Finding("warning", case.source, message))
    return findings


def _surroundings(case: LabelledPhotograph, picture: Image.Image, model: np.ndarray) -> np.ndarray:
    """(2, K, samples) of unit length, in the frame of `model`. A missing point's are zero."""
    step = max(int(shape_size(case.points) / 30), 1)
    grey = np.asarray(picture.reduce(step), float)
    fit = best_fit(model, case.points, scale=True, mirror=True)
    offsets = index_to_mm(_PATCH * shape_size(model), fit) - fit[:2, 2]
    chosen = slice(None, None, -(-len(model) // _MOST_PATCHES))
    positions = np.nan_to_num(case.points[chosen, None] + offsets)
    height = index_to_mm(np.array([[-0.5, -0.5], np.subtract(case.size, 0.5)]), case.affine).max(0)[
        1
    ]
    both_ways = np.array([positions, positions * (1, -1) + (0, height)])
    indices = (mm_to_index(both_ways, case.affine) + 0.5) // step
    values = grey[*np.moveaxis(indices.clip(0, np.subtract(grey.shape, 1)).astype(int), -1, 0)]
    values -= values.mean(-1, keepdims=True)
    return values / (np.linalg.norm(values, axis=-1, keepdims=True) + 1) * case.placed[chosen, None]


def _agreement(patches: np.ndarray) -> np.ndarray:
    """(N, K, samples) -> each photograph's mean correlation with the sum of the others."""
    others = patches.sum(0) - patches
    others /= np.linalg.norm(others, axis=-1, keepdims=True) + 1e-9
    return (patches * others).sum((1, 2)) / np.maximum(patches.any(-1).sum(1), 1)
