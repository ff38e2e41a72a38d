"""From a point's signs of error to a radius that holds 90% of true points."""

from collections.abc import Sequence

import numpy as np

COVERAGE = 0.9
#: The first signs are a point's own. The rest are its scan's, and need several scans to weigh.
OWN_SIGNS = 2
SCANS_FOR_ALL_SIGNS = 6
# An error counts as at most so many times its expected size, so a stray label bends nothing.
LARGEST_RATIO = 3.0
ROUNDS = 300


def calibrate(signs: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
    """Weights for which `signs @ weights` is the radius. Each scan gives (K, S) and (K,)."""
    all_signs, all_errors = np.concatenate(signs), np.concatenate(errors)
    if len(signs) < SCANS_FOR_ALL_SIGNS:
        weights = np.zeros(all_signs.shape[1])
        weights[:OWN_SIGNS] = _expected_error(all_signs[:, :OWN_SIGNS], all_errors)
        expected = all_signs @ weights
    else:
        weights = _expected_error(all_signs, all_errors)
        # Each scan is judged by a fit to the others, as a new scan will be.
        scans = np.repeat(np.arange(len(signs)), [len(own) for own in errors])
        expected = np.concatenate(
            [
                own @ _expected_error(all_signs[scans != scan], all_errors[scans != scan])
                for scan, own in enumerate(signs)
            ]
        )
    # The rank that gives the coverage on new points, not just on these.
    rank = min(int(np.ceil((len(all_errors) + 1) * COVERAGE)), len(all_errors)) - 1
    return weights * np.sort(all_errors / expected)[rank]


def _expected_error(signs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Non-negative weights that predict errors whose scatter grows with their size.

    These are the multiplicative updates for a gamma likelihood.
    """
    signs, errors = signs.astype(float) + 1e-9, errors + 1e-9
    weights = np.median(errors) / signs.mean(0) / signs.shape[1]
    for _ in range(ROUNDS):
        expected = signs @ weights
        ratios = np.minimum(errors / expected, LARGEST_RATIO)
        weights *= (ratios / expected) @ signs / ((1 / expected) @ signs)
    return weights
