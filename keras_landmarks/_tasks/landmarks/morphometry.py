"""What errors do to an analysis of shape: Procrustes distance, and bias in size and place."""

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm
from keras_landmarks._tasks.findings import Row, Table
from keras_landmarks._tasks.landmarks.mean_shape import mean_shape

FEWEST_SPECIMENS = FEWEST_POINTS = 3


def compare_shapes(
    points: np.ndarray, labels: np.ndarray, names: list[str], unit: str
) -> tuple[dict[str, float], list[Table]]:
    """Both arrays are (N, K, D). Each specimen counts with the points that it has in both."""
    shared = np.isfinite(points + labels).all(-1, keepdims=True)
    points, labels = np.where(shared, points, np.nan), np.where(shared, labels, np.nan)
    usable = shared.sum((1, 2)) >= FEWEST_POINTS
    usable[usable] = [
        min(map(centroid_size, pair)) > 0
        for pair in zip(points[usable], labels[usable], strict=True)
    ]
    if usable.sum() < FEWEST_SPECIMENS:
        return {}, []
    present = shared[usable].any((0, 2))
    points, labels = points[usable][:, present], labels[usable][:, present]
    try:
        mean, _ = mean_shape(labels, rotate=True)
    except InputError:  # The specimens have too few landmarks in common to be compared.
        return {}, []
    pairs = list(zip(points, labels, strict=True))
    distance = _rms([procrustes_distance(*pair) for pair in pairs])
    # The mean is fitted to these same specimens, which takes up one degree of freedom.
    variation = _rms([procrustes_distance(own, mean, mirror=mean.shape[1] == 2) for own in labels])
    variation *= np.sqrt(len(labels) / (len(labels) - 1))
    sizes = np.array(
        [100 * (centroid_size(one) / centroid_size(other) - 1) for one, other in pairs]
    )

    metrics = {"procrustes_distance": distance, "procrustes_variation": float(variation)}
    if variation > 1e-9:
        metrics["procrustes_ratio"] = float(distance / variation)
    metrics["size_bias_percent"] = float(sizes.mean())
    size_row: Row = [
        len(sizes),
        float(sizes.mean()),
        float(sizes.std(ddof=1) / np.sqrt(len(sizes))),
    ]
    size_table = Table(
        "Bias in centroid size",
        ["specimens", "larger than the labels' (%)", "standard error (%)"],
        [size_row],
        note="A bias of less than twice its standard error may be chance.",
    )
    named = [name for name, is_present in zip(names, present, strict=True) if is_present]
    return metrics, [size_table, _bias_table(points, labels, mean, named, unit)]


def centroid_size(points: np.ndarray) -> float:
    return float(np.sqrt(np.nansum(np.square(points - np.nanmean(points, axis=0)))))


def procrustes_distance(one: np.ndarray, other: np.ndarray, *, mirror: bool = False) -> float:
    """The partial distance: one shape is turned onto the other, both at centroid size 1."""
    shared = np.isfinite(one + other).all(1)
    one, other = (shape[shared] / centroid_size(shape[shared]) for shape in (one, other))
    return float(np.linalg.norm(index_to_mm(one, best_fit(one, other, mirror=mirror)) - other))


def _bias_table(
    points: np.ndarray, labels: np.ndarray, mean: np.ndarray, names: list[str], unit: str
) -> Table:
    """Each specimen's errors are turned as its labels turn onto the mean shape."""
    rank = mean.shape[1]
    turns = np.array([best_fit(own, mean, mirror=rank == 2)[:-1, :-1] for own in labels])
    errors = np.einsum("nij,nkj->kni", turns, points - labels)
    rows: list[Row] = []
    for name, own in zip(names, errors, strict=True):
        if len(own := own[np.isfinite(own[:, 0])]) >= FEWEST_SPECIMENS:
            bias, by_chance = own.mean(0), np.sqrt(own.var(0, ddof=1).sum() / len(own))
            rows.append([name, float(np.linalg.norm(bias)), float(by_chance), *bias.tolist()])
    return Table(
        "Bias by landmark",
        ["landmark", f"bias ({unit})", "expected by chance", *"xyz"[:rank]],
        sorted(rows, key=lambda row: row[1], reverse=True),
        note="The mean error as a vector, with every specimen turned like the first that has all "
        "its labels. A bias of over twice that expected by chance is likely to be real.",
        bars=f"bias ({unit})",
    )


def _rms(values: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
