"""The mean shape of a set of labelled specimens, its symmetry, and how they vary around it."""

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm

ALIGNMENT_ITERATIONS = 5
MOST_MODES = 20
#: The variance that the modes leave unexplained in each coordinate, as a share of the mean one.
NOISE_SHARE = 0.5
#: With fewer specimens or landmarks, one point says too little about another.
FEWEST_SPECIMENS, FEWEST_LANDMARKS = 5, 4


def mean_shape(points: np.ndarray, *, rotate: bool) -> tuple[np.ndarray, float]:
    """Returns the centred mean shape (K, D), and the RMS distance of the specimens from it.

    `points` is (N, K, D), NaN if unlabelled. Without `rotate`, specimens are only shifted.
    In 2D they may face either way.
    """
    mean = points[np.isfinite(points).sum((1, 2)).argmax()]
    for _ in range(ALIGNMENT_ITERATIONS):
        aligned = np.array([_aligned_to(specimen, mean, rotate) for specimen in points])
        mean = np.ma.masked_invalid(aligned).mean(0).filled(np.nan)
    if np.isnan(mean).any():
        raise InputError(
            "Some landmarks are never labelled in a specimen together with the rest, so their "
            "place in the mean shape is unknown. Label all of them in at least one specimen."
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


def partner_indices(pairs: list[tuple[str, str]], names: list[str]) -> list[int]:
    if not pairs:
        return []
    partners = [-1] * len(names)
    for pair in pairs:
        if unknown := set(pair) - set(names):
            raise InputError(
                f"specimen.mirror names {sorted(unknown)}, which no specimen has labelled."
            )
        one, other = (names.index(name) for name in pair)
        if partners[one] not in (-1, other) or partners[other] not in (-1, one):
            raise InputError(f"specimen.mirror gives a landmark of {list(pair)} two partners.")
        partners[one], partners[other] = other, one
    if all(one == other for one, other in pairs):
        raise InputError("specimen.mirror needs at least one pair of two different landmarks.")
    return partners


def mirror_pairs(shape: np.ndarray, names: list[str], tolerance: float) -> list[tuple[str, str]]:
    """`mirror_partners` by name, as a recipe lists them."""
    partners = mirror_partners(shape, tolerance)
    return [(names[one], names[other]) for one, other in enumerate(partners) if other >= one]


def aligned_shapes(points: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """(N, K, D): each specimen, turned, shifted and scaled onto the mean shape."""
    return np.array([_aligned_to(specimen, mean, True) for specimen in points])


def shape_modes(aligned: np.ndarray) -> list[list[float]]:
    """An anatomy's `shape_modes`, or [] if there are too few labels."""
    return _modes(_deviations(aligned)).round(5).tolist() if _is_enough(aligned) else []


def usual_residual(aligned: np.ndarray) -> float:
    """How far a label usually lies from where the others place it, or 0 if there are too few."""
    if not _is_enough(aligned):
        return 0.0
    deviations = _deviations(aligned)
    # Each specimen's residuals come from modes that have not seen it.
    residuals = np.empty_like(deviations)
    for held in np.array_split(np.arange(len(aligned)), FEWEST_SPECIMENS):
        modes, own = _modes(np.delete(deviations, held, 0)), deviations[held]
        residuals[held] = (own - own @ modes.T @ modes) / (1 - np.square(modes).sum(0))
    lengths = np.linalg.norm(residuals.reshape(aligned.shape), axis=-1)
    return float(np.median(lengths[np.isfinite(aligned[..., 0])]))


def _is_enough(aligned: np.ndarray) -> bool:
    return len(aligned) >= FEWEST_SPECIMENS and aligned.shape[1] >= FEWEST_LANDMARKS


def _deviations(aligned: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(aligned)
    return (known - known.mean(0)).filled(0).reshape(len(aligned), -1)


def _modes(deviations: np.ndarray) -> np.ndarray:
    """The principal directions, shrunk so that `modes.T @ modes` removes noise from a shape."""
    _, singular, directions = np.linalg.svd(deviations, full_matrices=False)
    variances = singular[:MOST_MODES] ** 2 / len(deviations)
    noise = NOISE_SHARE * np.square(deviations).mean() + 1e-12
    return directions[:MOST_MODES] * np.sqrt(variances / (variances + noise))[:, None]


def _aligned_to(specimen: np.ndarray, mean: np.ndarray, rotate: bool) -> np.ndarray:
    shared = np.isfinite(specimen + mean).all(1)
    if not shared.any():
        return np.full_like(specimen, np.nan)
    if rotate and shared.sum() >= 2:
        return index_to_mm(
            specimen, np.linalg.inv(best_fit(mean, specimen, scale=True, mirror=mean.shape[1] == 2))
        )
    return specimen + (mean - specimen)[shared].mean(0)
