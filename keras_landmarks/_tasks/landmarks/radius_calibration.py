"""From a point's features of error to a radius that holds 90% of true points."""

from collections.abc import Sequence

import numpy as np

COVERAGE = 0.9
#: The first features are a point's own. The rest are its scan's, and need several scans to weigh.
POINT_FEATURES = 2
SCANS_FOR_ALL_FEATURES = 6
# Noise lengthens the errors' tail more than their mean, so the fit aims at the tail. This expectile
# lies near the 90% quantile, and is steadier than that on a hundred points.
EXPECTILE = 0.97
# An error counts as at most so many times the fitted one, so a stray label bends little.
LARGEST_RATIO = 2.0
ITERATIONS = 300


def calibrate(features: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
    """Weights for which `features @ weights` is the radius. Each scan gives (K, S) and (K,)."""
    all_features, all_errors = np.concatenate(features), np.concatenate(errors)
    if len(features) < SCANS_FOR_ALL_FEATURES:
        weights = np.zeros(all_features.shape[1])
        weights[:POINT_FEATURES] = _fit_tail(all_features[:, :POINT_FEATURES], all_errors)
        expected = all_features @ weights
    else:
        weights = _fit_tail(all_features, all_errors)
        # Each scan is judged by a fit to the others, as a new scan will be.
        scans = np.repeat(np.arange(len(features)), [len(own) for own in errors])
        expected = np.concatenate(
            [
                own @ _fit_tail(all_features[scans != scan], all_errors[scans != scan])
                for scan, own in enumerate(features)
            ]
        )
    # The rank that gives the coverage on new points, not just on these.
    rank = min(int(np.ceil((len(all_errors) + 1) * COVERAGE)), len(all_errors)) - 1
    return weights * np.sort(all_errors / expected)[rank]


def _fit_tail(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Non-negative weights that predict the errors' tail, whose scatter grows with its size.

    These are the multiplicative updates for a gamma likelihood, weighted towards the tail.
    """
    features, errors = features.astype(float) + 1e-9, errors + 1e-9
    weights = np.median(errors) / features.mean(0) / features.shape[1]
    for _ in range(ITERATIONS):
        expected = features @ weights
        ratios = np.minimum(errors / expected, LARGEST_RATIO)
        pull = np.where(ratios > 1, EXPECTILE, 1 - EXPECTILE) / expected
        weights *= (pull * ratios) @ features / (pull @ features)
    return weights
