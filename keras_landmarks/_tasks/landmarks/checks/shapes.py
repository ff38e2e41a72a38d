"""Compares each specimen's points with the typical shape, to find swapped labels and outliers."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from keras_landmarks._geometry.affines import best_fit, index_to_mm
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.landmarks.examples import listing
from keras_landmarks._tasks.landmarks.specimens import LabelledSpecimen, unit_of

#: Three points fit any triangle too well to show a fault.
_FEWEST_POINTS = 4
#: With fewer scans or points than this, a swap is a guess, and so only a warning.
_SCANS_TO_BE_SURE, _POINTS_TO_BE_SURE = 4, 5
#: The usual residual is taken to be at least this share of the shape's size.
_LEAST_VARIATION = 0.01
#: These thresholds are multiples of the usual residual.
_ODD_SHAPE, _STRAY_POINT, _JUMBLED = 3, 6, 8
_ODD_SIZE = 2
_FIT_PARAMETERS = {2: 4, 3: 7}
_SUSPECTS, _MOST_SWAPS = 8, 50


def shape_size(points: np.ndarray) -> float:
    """The RMS distance of the placed points from their centre."""
    return float(np.sqrt(np.nanvar(points, axis=0).sum()))


def check_shapes(names: Sequence[str], cases: Sequence[LabelledSpecimen]) -> Iterator[Finding]:
    if len(cases) < 2:
        return
    fullest = max(cases, key=lambda case: case.placed.sum()).points
    cases = [case for case in cases if _can_align(case.points, fullest)]
    if len(cases) < 2:
        return
    shapes = np.array([case.points for case in cases])
    unit, is_flat = unit_of(shapes), shapes.shape[-1] == 2
    others = "photographs" if is_flat else "scans"
    # With only two scans, each is compared with the other.
    typicals = shapes[::-1] if len(cases) == 2 else [_typical_shape(shapes)] * len(cases)
    residuals = np.array([_residuals(*pair) for pair in zip(shapes, typicals, strict=True)])
    usual = max(
        _usual_residual(residuals, shapes.shape[-1]), _LEAST_VARIATION * shape_size(typicals[0])
    )
    # Some landmarks vary more than others.
    usual_by_point = np.fmax(median_of_known(residuals) if len(cases) > 2 else np.nan, usual)
    for case, typical in zip(cases, typicals, strict=True):
        points, path = case.points, case.source if is_flat else case.points_path
        if not _can_align(points, typical):
            continue
        if not is_flat and _is_mirrored(points, typical, usual):
            message = (
                "the points are a mirror image of the other scans'. Left and right labels are "
                "swapped, or the scan is stored mirrored, or the specimen is of the other side."
            )
            yield Finding("warning", path, message)
            continue
        sure = len(cases) >= _SCANS_TO_BE_SURE and _placed(points).sum() >= _POINTS_TO_BE_SURE
        points, swaps = _undo_swaps(points, typical, usual)
        if swaps:
            pairs = listing([f"{names[a]!r} with {names[b]!r}" for a, b in swaps])
            message = f"labels look swapped: {pairs}. Exchanged, they fit the other {others}."
            yield Finding("error" if sure else "warning", path, message)
        residual = np.nanmedian(_residuals(points, typical))
        if residual > _ODD_SHAPE * usual:
            jumbled = residual > max(_JUMBLED * usual, shape_size(typical) / 3)
            message = (
                f"an outlying shape: its points lie {_short(residual)} {unit} from the typical "
                f"shape, where {_short(usual)} {unit} is usual."
                + " Are its labels out of order?"
                * int(jumbled)
            )
            yield Finding("error" if jumbled and sure else "warning", path, message)
        else:
            for message in _oddities(names, points, typical, usual_by_point):
                yield Finding("warning", path, message)


def _usual_residual(residuals: np.ndarray, rank: int) -> float:
    """The median residual, corrected for what the fit and the typical shape absorb."""
    scans = len(residuals)
    coordinates = rank * _kept_count(int(np.median(np.isfinite(residuals).sum(axis=1))))
    absorbed = np.sqrt(coordinates / (coordinates - _FIT_PARAMETERS[rank])) * (
        scans / (scans - 1) if scans > 2 else 1
    )
    return float(np.nanmedian(residuals) * absorbed)


def _oddities(
    names: Sequence[str], points: np.ndarray, typical: np.ndarray, usual_by_point: np.ndarray
) -> Iterator[str]:
    shared = _placed(points + typical)
    ratio = shape_size(points[shared]) / shape_size(typical[shared])
    residuals = _residuals(points, typical)
    if stray := np.flatnonzero(residuals > _STRAY_POINT * usual_by_point).tolist():
        unit, others = unit_of(points), "scans" if points.shape[1] == 3 else "photographs"
        found = listing(
            [f"{names[index]!r} ({_short(residuals[index])} {unit})" for index in stray]
        )
        yield f"outlying points, far from where the other {others} have them: {found}."
    elif points.shape[1] == 3 and not 1 / _ODD_SIZE < ratio < _ODD_SIZE:
        yield f"the shape is {ratio:.3g} times the usual size. Check its units and voxel size."


def _typical_shape(shapes: np.ndarray) -> np.ndarray:
    """The median of the aligned shapes, at their median size."""
    typical = max(shapes, key=lambda points: _placed(points).sum())
    for _ in range(3):
        fits = [(s, _robust_fit(s, typical)) for s in shapes if _can_align(s, typical)]
        scale = np.median([np.linalg.norm(fit[:-1, 0]) for _, fit in fits])
        typical = median_of_known(np.array([index_to_mm(*pair) for pair in fits])) / scale
    return typical


def _undo_swaps(
    points: np.ndarray, typical: np.ndarray, usual: float
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Swaps pairs of labels for as long as a swap moves two outlying points to their places."""
    swaps: list[tuple[int, int]] = []
    while len(swaps) < _MOST_SWAPS:
        before = np.nan_to_num(_residuals(points, typical), nan=-1)
        if before.max() < _ODD_SHAPE * usual:
            break
        suspects = sorted(i for i in np.argsort(-before)[:_SUSPECTS].tolist() if before[i] >= 0)
        trials = {pair: _exchanged(points, *pair) for pair in itertools.combinations(suspects, 2)}
        pair = min(trials, key=lambda pair: _misfit(trials[pair], typical))
        apart = np.linalg.norm(typical[pair[0]] - typical[pair[1]])
        after = _residuals(trials[pair], typical)[list(pair)].max()
        gain = _misfit(points, typical) - _misfit(trials[pair], typical)
        if apart < _STRAY_POINT * usual or after > apart / 3 or gain < apart**2 / 4:
            break
        points = trials[pair]
        swaps.append(pair)
    return points, swaps


def _is_mirrored(points: np.ndarray, typical: np.ndarray, usual: float) -> bool:
    """Whether mirroring fits well, and better than any one swap could explain."""
    count = _placed(points + typical).sum()
    plain, mirrored = (np.sqrt(_misfit(p, typical) / count) for p in (points, -points))
    if plain < _ODD_SHAPE * max(usual, mirrored):
        return False
    mended, swaps = _undo_swaps(points, typical, usual)
    return len(swaps) != 1 or np.sqrt(_misfit(mended, typical) / count) > _ODD_SHAPE * usual


def _fit(points: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """A photograph may show its specimen from either side."""
    return best_fit(points, typical, scale=True, mirror=points.shape[1] == 2)


def _robust_fit(points: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Refits without the worst quarter of the points, so that outliers do not bias the fit."""
    fit = _fit(points, typical)
    placed = np.flatnonzero(_placed(points + typical))
    for _ in range(2):
        distances = np.linalg.norm(index_to_mm(points[placed], fit) - typical[placed], axis=1)
        kept = placed[np.argsort(distances)[: _kept_count(len(placed))]]
        if _can_align(points[kept], typical[kept]):
            fit = _fit(points[kept], typical[kept])
    return fit


def _kept_count(count: int) -> int:
    return max(count * 3 // 4, _FEWEST_POINTS)


def _residuals(points: np.ndarray, typical: np.ndarray) -> np.ndarray:
    if not _can_align(points, typical):
        return np.full(len(points), np.nan)
    return np.linalg.norm(index_to_mm(points, _robust_fit(points, typical)) - typical, axis=1)


def _misfit(points: np.ndarray, typical: np.ndarray) -> float:
    fitted = index_to_mm(points, _fit(points, typical))
    return float(np.nansum(np.square(fitted - typical)))


def _exchanged(points: np.ndarray, first: int, second: int) -> np.ndarray:
    points = points.copy()
    points[[first, second]] = points[[second, first]]
    return points


def _can_align(points: np.ndarray, other: np.ndarray) -> bool:
    shared = _placed(points + other)
    return shared.sum() >= _FEWEST_POINTS and all(
        np.ptp(shape[shared], axis=0).any() for shape in (points, other)
    )


def _short(length: float) -> str:
    return f"{length:.2g}" if length < 10 else f"{length:.0f}"


def _placed(points: np.ndarray) -> np.ndarray:
    return np.isfinite(points).all(axis=-1)


def median_of_known(values: np.ndarray) -> np.ndarray:
    """`nanmedian` over the first axis, without its warning for a landmark that is always NaN."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)
