"""Measures the errors of a model or a second rater, and builds the report's sections."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Row, Section, Table, join_sections
from keras_landmarks._tasks.landmarks.morphometry import compare_shapes
from keras_landmarks._tasks.landmarks.pictures import galleries
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.specimens import Located
from keras_landmarks._tasks.task import Evaluation, Trials

THRESHOLDS = {
    "mm": (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 3, 4, 10, 20),
    "px": (0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100, 200),
}
MEANINGS = {
    "mean_error": "distance from the label, over every labelled point, found or not",
    "median_error": "half of the points are closer than this",
    "max_error": "the worst point",
    "found": "share of the labelled points that were found",
    "radius_coverage": "share of the labels within their point's radius; 0.9 is the aim",
    "mean_radius": "the model's own doubt: the radius meant to hold 90% of true points",
    "worst_in_doubt": "share of the worst 5% of points that are among the 10% of largest radius",
    "procrustes_distance": "between the two shapes of a specimen, as the root mean square",
    "procrustes_variation": "the same between the labelled shapes and their mean",
    "procrustes_ratio": "the first over the second; its square is the share of variance added",
    "size_bias_percent": "how much larger the centroid size is than that of the labels",
    "scans": "scans or meshes scored",
    "photographs": "photographs scored",
    "points": "labelled points scored",
}
#: Fewer points have no worst 5% to speak of.
FEWEST_TO_RANK = 40


class Scored(NamedTuple):
    """One specimen. A rater's missing points, and all of a rater's radii, are NaN."""

    located: Located
    labels: np.ndarray
    mm_per_unit: float | None
    fold: int | None = None


def score_model(locate: Callable, trials: Trials, data: LandmarksData) -> Evaluation:
    results = []
    shown: list[Section] = []
    cases = [(fold, model, x) for fold, (model, own) in enumerate(trials, 1) for x in own]
    for fold, predictor, case in track(cases, "Evaluating"):
        view, located = locate(predictor, case.source, data)
        if len(located.names) != len(case.points):
            raise InputError(
                f"{case.points_path} has {len(case.points)} landmarks, "
                f"but the model finds {len(located.names)}."
            )
        results.append(Scored(located, case.points, case.mm_per_unit, fold if trials[1:] else None))
        shown = join_sections([*shown, *galleries(view, located, case.points)])
    evaluation = summarise(results)
    evaluation.sections += shown
    return evaluation


def summarise(results: Sequence[Scored]) -> Evaluation:
    """Every labelled point that has an estimate counts, whether it was found or not."""
    located = [result.located for result in results]
    points, labels = np.array([x.points for x in located]), np.array([x.labels for x in results])
    found, radii = np.array([x.found for x in located]), np.array([x.radius for x in located])
    errors = np.linalg.norm(points - labels, axis=-1)
    scales = np.array([[result.mm_per_unit or np.nan] for result in results])
    own_unit, scored = located[0].unit, np.isfinite(errors)
    factors = {own_unit: np.ones_like(scales)} | ({} if np.isnan(scales).any() else {"mm": scales})
    unit = "mm" if "mm" in factors else own_unit

    metrics: dict[str, float] = {}
    for name, factor in sorted(factors.items()):
        known = (errors * factor)[scored]
        metrics[f"mean_error_{name}"] = float(known.mean())
        metrics[f"median_error_{name}"] = float(np.median(known))
        metrics[f"max_error_{name}"] = float(known.max())
    metrics["found"] = float(found[np.isfinite(labels[..., 0])].mean())
    if np.isfinite(radii).all():
        metrics["radius_coverage"] = float(np.mean(errors[scored] <= radii[scored]))
        for name, factor in sorted(factors.items()):
            metrics[f"mean_radius_{name}"] = float((radii * factor)[scored].mean())
        if scored.sum() >= FEWEST_TO_RANK:
            ranked = ((values * factors[unit])[scored] for values in (errors, radii))
            metrics["worst_in_doubt"] = worst_in_doubt(*ranked)
    errors = errors * factors[unit]
    known, limits = errors[scored], THRESHOLDS[unit]
    # The six thresholds run from about half the median error to ten times it.
    first = min(np.searchsorted(limits, np.median(known) / 2), len(limits) - 6)
    rates = {limit: float(np.mean(known <= limit)) for limit in limits[first : first + 6]}
    metrics |= {f"within_{limit}_{unit}": rate for limit, rate in rates.items()}
    lengths = factors[unit][..., None]
    shape_metrics, shape_tables = compare_shapes(
        points * lengths, labels * lengths, located[0].names, unit
    )
    metrics |= shape_metrics
    metrics["scans" if own_unit == "mm" else "photographs"] = len(results)
    metrics["points"] = int(scored.sum())

    sections: list[Section] = [
        Table(
            "Success rates",
            ["error at most", "points (%)"],
            [[f"{limit} {unit}", 100 * rate] for limit, rate in rates.items()],
            bars="points (%)",
            full_bar=100,
        ),
        _error_table("specimen", [x.stem for x in located], errors, found, unit),
        _error_table("landmark", located[0].names, errors.T, found.T, unit),
        *shape_tables,
        *assumed_sides(located),
    ]
    stems = {name: name.removesuffix("_mm").removesuffix("_px") for name in metrics}
    meanings = {name: MEANINGS[stem] for name, stem in stems.items() if stem in MEANINGS}
    return Evaluation(metrics, sections, meanings, {"points.csv": _point_rows(results)})


def worst_in_doubt(errors: np.ndarray, radii: np.ndarray) -> float:
    worst = np.argsort(-errors, kind="stable")[: round(0.05 * len(errors))]
    return float(np.isin(worst, np.argsort(-radii)[: round(0.1 * len(errors))]).mean())


def assumed_sides(results: Sequence[Located]) -> list[Table]:
    rows: list[Row] = [[located.stem, located.sides] for located in results if located.sides]
    note = (
        "These files do not say which side is left. If one is in truth the mirror image of what "
        "is listed, its left and right landmarks are swapped: state its axes with --orientation. "
        "Slicer shows a stack of images at 1 mm until it is given the voxel size."
    )
    header = ["scan", "its axes were taken to run towards"]
    return [Table("Scans without an orientation", header, rows, note=note)] if rows else []


def _point_rows(results: Sequence[Scored]) -> list[Row]:
    """The header, and a row for each specimen and landmark. An unknown value is an empty cell."""
    unit, axes = results[0].located.unit, "xyz"[: results[0].labels.shape[1]]
    rows: list[Row] = []
    for located, labels, scale, fold in results:
        # A scan's points are given as they lie in its points file.
        turn = located.reorientation[: len(axes), : len(axes)]
        errors = np.linalg.norm(located.points - labels, axis=-1)
        columns = dict(zip(axes, (located.points @ turn).T, strict=True))
        columns |= {f"label_{axis}": x for axis, x in zip(axes, (labels @ turn).T, strict=True)}
        for name, factor in ({unit: 1} | {"mm": scale or np.nan}).items():
            columns |= {f"error_{name}": errors * factor, f"radius_{name}": located.radius * factor}
        columns["score"] = located.scores
        folds: Row = [] if fold is None else [fold]
        rows = rows or [["specimen", *["fold"] * len(folds), "landmark", "found", *columns]]
        for name, found, *values in zip(
            located.names, located.found, *columns.values(), strict=True
        ):
            cells = ["" if np.isnan(value) else round(float(value), 6) for value in values]
            rows.append([located.stem, *folds, name, int(found), *cells])
    return rows


def _error_table(
    kind: str, names: list[str], errors: np.ndarray, found: np.ndarray, unit: str
) -> Table:
    rows: list[Row] = []
    for name, row, known, hits in zip(names, errors, np.isfinite(errors), found, strict=True):
        if known.any():
            mean, largest = float(row[known].mean()), float(row[known].max())
            rows.append([name, mean, largest, int(known.sum()), int(hits[known].sum())])
    return Table(
        f"Error by {kind}",
        [kind, f"mean ({unit})", f"largest ({unit})", "points labelled", "found"],
        sorted(rows, key=lambda row: row[1], reverse=True),
        note=f"{len(rows)} in all, worst first.",
        bars=f"mean ({unit})",
    )
