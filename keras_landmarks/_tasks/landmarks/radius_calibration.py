"""Fits the radius to a point's error features, so that it holds 90% of the true points."""

from collections.abc import Sequence

import numpy as np

COVERAGE = 0.9
#: These features describe a whole specimen and not one point, so they need several to fit.
SPECIMEN_FEATURES = [2, 3]
#: A landmark's factor is drawn towards 1 as if this many more specimens had given that.
PRIOR_SPECIMENS = 3
SPECIMENS_FOR_ALL_FEATURES = 6
# Noise lengthens the tail of the errors more than it raises their mean, so the fit targets the
# tail. This expectile is near the 90% quantile, but is more stable on a hundred points.
EXPECTILE = 0.97
# Errors are clipped to this multiple of the fitted error, so a wrong label has little effect.
LARGEST_RATIO = 2.0
ITERATIONS = 300


def calibrate(
    features: np.ndarray, errors: np.ndarray, least_shares: Sequence[float] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Returns weights (F,) and factors (K,), for a radius of `features @ weights * factors`.

    `features` is (N, K, F), and `errors` (N, K) is NaN where a point is unlabelled. A few hundred
    errors cannot rank five features, so each keeps its `least_shares` of the radius. Without
    those, the factors are 1.
    """
    is_few = len(features) < SPECIMENS_FOR_ALL_FEATURES
    weights, factors = _fit(features, errors, is_few, least_shares)
    # Leave one out: each specimen is predicted by a fit to the others, as a new one will be.
    expected = features @ weights
    for held in range(len(features) if len(features) > 1 else 0):
        others = _fit(
            np.delete(features, held, 0), np.delete(errors, held, 0), is_few, least_shares
        )
        expected[held] = features[held] @ others[0] * others[1]
    ratios = np.sort((errors / expected)[np.isfinite(errors)])
    # The conformal rank, which gives the coverage on new points and not just on these.
    rank = min(int(np.ceil((len(ratios) + 1) * COVERAGE)), len(ratios)) - 1
    return weights * ratios[rank], factors


def _fit(
    features: np.ndarray, errors: np.ndarray, is_few: bool, least_shares: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    known, weights = np.isfinite(errors), np.zeros(features.shape[2])
    used = np.delete(np.arange(len(weights)), SPECIMEN_FEATURES if is_few else [])
    factors = np.ones(errors.shape[1])
    weights[used] = _fit_tail(features[known][:, used], errors[known])
    if not least_shares:
        return weights, factors
    means = features[known].mean(0) + 1e-9
    weights = (1 - sum(least_shares)) * weights + least_shares / means * (means @ weights)
    ratios = np.minimum(errors / (features @ weights), LARGEST_RATIO) + 1e-9
    totals = np.nansum(ratios / np.nanmean(ratios), axis=0)
    return weights, (totals + PRIOR_SPECIMENS) / (known.sum(0) + PRIOR_SPECIMENS)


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
