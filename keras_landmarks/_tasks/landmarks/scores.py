"""Measures a model's errors against the labels, and builds the report's sections."""

from collections.abc import Mapping

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import voxel_spacing
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Gallery, Picture, Row, Section, Table
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks.examples import LabelledScan
from keras_landmarks._tasks.landmarks.locating import Located, locate
from keras_landmarks._tasks.landmarks.metadata import LandmarksPredictor
from keras_landmarks._tasks.landmarks.pictures import LABEL_LEGEND, LEGEND, three_slices
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.task import Evaluation
from keras_landmarks.io import Scan

PICTURES_A_SCAN = 6
VOXELS_A_PICTURE = 48
RADII_MM = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 3, 4, 10, 20)
MEANINGS = {
    "mean_error_mm": "distance from the label, over every labelled point, found or not",
    "median_error_mm": "half of the points are closer than this",
    "max_error_mm": "the worst point",
    "found": "share of the labelled points that the model found",
    "radius_coverage": "share of the labels within their point's radius; 0.9 is the aim",
    "mean_radius_mm": "the model's own doubt: the radius meant to hold 90% of true points",
    "scans": "scans scored",
    "points": "labelled points scored",
}


def score(
    predictor: LandmarksPredictor, examples: list[LabelledScan], data: LandmarksData
) -> Evaluation:
    """Every labelled point counts, whether it was found or not."""
    results, galleries = [], []
    for case in track(examples, "Evaluating"):
        scan, located = locate(predictor, case.source, data)
        if len(located.names) != len(case.points_mm):
            raise InputError(
                f"{case.points_path} has {len(case.points_mm)} landmarks, "
                f"but the model finds {len(located.names)}."
            )
        results.append(located)
        galleries.append(pictures(SCAN_KINDS.stem(case.source), scan, located, case.points_mm))
    predicted = np.array([result.points_mm for result in results])
    errors = np.linalg.norm(predicted - [case.points_mm for case in examples], axis=-1)
    found = np.array([result.found for result in results])
    radii = np.array([result.radius_mm for result in results])
    labelled = np.isfinite(errors)
    known = errors[labelled]
    # The six thresholds run from about half the median error to ten times it.
    first = min(np.searchsorted(RADII_MM, np.median(known) / 2), len(RADII_MM) - 6)
    rates = {radius: float(np.mean(known <= radius)) for radius in RADII_MM[first : first + 6]}
    metrics = {
        "mean_error_mm": float(known.mean()),
        "median_error_mm": float(np.median(known)),
        "max_error_mm": float(known.max()),
        "found": float(found[labelled].mean()),
        "radius_coverage": float(np.mean(known <= radii[labelled])),
        "mean_radius_mm": float(radii[labelled].mean()),
        **{f"within_{radius}_mm": rate for radius, rate in rates.items()},
        "scans": len(examples),
        "points": int(labelled.sum()),
    }
    stems = [SCAN_KINDS.stem(case.source) for case in examples]
    sections: list[Section] = [
        Table(
            "Success rates",
            ["error at most", "points (%)"],
            [[f"{radius} mm", 100 * rate] for radius, rate in rates.items()],
            bars="points (%)",
            full_bar=100,
        ),
        _error_table("scan", stems, errors, found),
        _error_table("landmark", results[0].names, errors.T, found.T),
        *assumed_sides(dict(zip(stems, results, strict=True))),
    ]
    return Evaluation(metrics, [*sections, *galleries], MEANINGS)


def pictures(stem: str, scan: Scan, located: Located, labels_mm: np.ndarray | None) -> Gallery:
    """Draws a scan's points with the largest errors, or without labels the largest radii."""
    if labels_mm is None:
        title, measure, ranks = f"Most doubtful points ({LEGEND})", "radius", located.radius_mm
    else:
        title, measure = f"Worst points ({LEGEND}; {LABEL_LEGEND})", "error"
        ranks = np.linalg.norm(located.points_mm - labels_mm, axis=-1)
    least_side_mm = VOXELS_A_PICTURE * voxel_spacing(scan.affine).prod() ** (1 / 3)
    shown = []
    for index in np.argsort(-ranks)[: min(PICTURES_A_SCAN, np.isfinite(ranks).sum())]:
        caption = f"{stem}, landmark {located.names[index]}: {measure} {ranks[index]:.3g} mm"
        label = None if labels_mm is None else labels_mm[index]
        # The view widens to include a label that is far from the prediction.
        side_mm = max(least_side_mm, 0 if label is None else 2.5 * ranks[index])
        pixels = three_slices(
            scan, located.points_mm[index], located.radius_mm[index], label, side_mm
        )
        missing = "" if located.found[index] else ", not found"
        shown.append(Picture(caption + missing, pixels, float(ranks[index])))
    return Gallery(title, shown)


def assumed_sides(results: Mapping[str, Located]) -> list[Table]:
    rows: list[Row] = [[stem, located.sides] for stem, located in results.items() if located.sides]
    note = (
        "These files do not say which side is left. If one is in truth the mirror image of what "
        "is listed, its left and right landmarks are swapped: state its axes with --orientation. "
        "Slicer shows a stack of images at 1 mm until it is given the voxel size."
    )
    header = ["scan", "its axes were taken to run towards"]
    return [Table("Scans without an orientation", header, rows, note=note)] if rows else []


def _error_table(kind: str, names: list[str], errors: np.ndarray, found: np.ndarray) -> Table:
    rows: list[Row] = []
    for name, row, known, hits in zip(names, errors, np.isfinite(errors), found, strict=True):
        if known.any():
            mean, largest = float(row[known].mean()), float(row[known].max())
            rows.append([name, mean, largest, int(known.sum()), int(hits[known].sum())])
    return Table(
        f"Error by {kind}",
        [kind, "mean (mm)", "largest (mm)", "points labelled", "found"],
        sorted(rows, key=lambda row: row[1], reverse=True),
        note=f"{len(rows)} in all, worst first.",
        bars="mean (mm)",
    )
