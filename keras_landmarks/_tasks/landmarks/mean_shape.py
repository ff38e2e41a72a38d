"""The mean shape of a set of labelled specimens, and its symmetry."""

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm

ALIGNMENT_ITERATIONS = 5


def mean_shape(points: np.ndarray, *, rotate: bool) -> tuple[np.ndarray, float]:
    """Returns the centred mean shape (K, 3), and the RMS distance of the specimens from it.

    `points` is (N, K, 3), with NaN where unlabelled. Without `rotate`, specimens are only shifted.
    """
    mean = points[np.isfinite(points).sum((1, 2)).argmax()]
    for _ in range(ALIGNMENT_ITERATIONS):
        aligned = np.array([_aligned_to(specimen, mean, rotate) for specimen in points])
        mean = np.ma.masked_invalid(aligned).mean(0).filled(np.nan)
    if np.isnan(mean).any():
        raise InputError(
            "Some landmarks are never labelled in a scan together with the rest, so their place "
            "in the mean shape is unknown. Label all of them in at least one scan."
        )
    squares = np.sum((aligned - mean) ** 2, -1)
    return mean - mean.mean(0), float(np.sqrt(np.nanmean(squares)))


def settles_rotation(points: np.ndarray, precision_mm: float) -> bool:
    """Whether landmarks lie far enough off one line to give a specimen's orientation."""
    shape, spread = mean_shape(points, rotate=True)
    if len(shape) < 3:
        return False
    off_axis = np.linalg.norm(np.linalg.svd(shape, compute_uv=False)[1:])
    return bool(off_axis > 5 * max(spread, precision_mm))


def mirror_partners(shape: np.ndarray, tolerance_mm: float) -> list[int]:
    """Returns each landmark's mirror partner (-1 for none), or [] if the shape is not symmetric."""
    best = np.full(len(shape), -1)
    own = np.arange(len(shape))
    for normal in np.linalg.eigh(shape.T @ shape).eigenvectors.T:
        mirrored = shape - 2 * np.outer(shape @ normal, normal)
        for slack in (8, 4, 2, 1, 1):
            distances = np.linalg.norm(mirrored[:, None] - shape, axis=-1)
            nearest = distances.argmin(1)
            matched = (nearest[nearest] == own) & (distances.min(1) < slack * tolerance_mm)
            matched &= matched[nearest]
            if matched.sum() < 3:
                break
            mirrored = index_to_mm(mirrored, best_fit(mirrored[matched], shape[nearest[matched]]))
        # A few points, or any flat set, can look symmetric by chance.
        if (matched & (nearest != own)).sum() >= 8 and matched.sum() > (best >= 0).sum():
            best = np.where(matched, nearest, -1)
    return best.tolist() if np.mean(best >= 0) >= 0.6 else []


def _aligned_to(specimen: np.ndarray, mean: np.ndarray, rotate: bool) -> np.ndarray:
    shared = np.isfinite(specimen + mean).all(1)
    if not shared.any():
        return np.full_like(specimen, np.nan)
    if rotate and shared.sum() >= 2:
        return index_to_mm(specimen, np.linalg.inv(best_fit(mean, specimen, scale=True)))
    return specimen + (mean - specimen)[shared].mean(0)
