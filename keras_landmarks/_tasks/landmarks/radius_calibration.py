"""Fits `radius_mm` to a point's error features, so that it holds 90% of the true points."""

from collections.abc import Sequence

import numpy as np

COVERAGE = 0.9
#: The first features describe the point. The rest describe its scan, and need several scans to fit.
POINT_FEATURES = 2
SCANS_FOR_ALL_FEATURES = 6
# Noise lengthens the tail of the errors more than it raises their mean, so the fit targets the
# tail. This expectile is near the 90% quantile, but is more stable on a hundred points.
EXPECTILE = 0.97
# Errors are clipped to this multiple of the fitted error, so a wrong label has little effect.
LARGEST_RATIO = 2.0
ITERATIONS = 300


def calibrate(features: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the weights for which `features @ weights` is the radius.

    Each scan gives features of shape (K, S) and errors of shape (K,).
    """
    all_features, all_errors = np.concatenate(features), np.concatenate(errors)
    if len(features) < SCANS_FOR_ALL_FEATURES:
        weights = np.zeros(all_features.shape[1])
        weights[:POINT_FEATURES] = _fit_tail(all_features[:, :POINT_FEATURES], all_errors)
        expected = all_features @ weights
    else:
        weights = _fit_tail(all_features, all_errors)
        # Leave one out: each scan is predicted by a fit to the others, as a new scan will be.
        scans = np.repeat(np.arange(len(features)), [len(own) for own in errors])
        expected = np.concatenate(
            [
                own @ _fit_tail(all_features[scans != scan], all_errors[scans != scan])
                for scan, own in enumerate(features)
            ]
        )
    # The conformal rank, which gives the coverage on new points and not just on these.
    rank = min(int(np.ceil((len(all_errors) + 1) * COVERAGE)), len(all_errors)) - 1
    return weights * np.sort(all_errors / expected)[rank]


def _fit_tail(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Fits non-negative weights that predict large errors, whose scatter grows with their size.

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
