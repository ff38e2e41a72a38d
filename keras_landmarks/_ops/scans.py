"""Prepares raw scans as normalised volumes at a working resolution, and cuts crops from them."""

from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._geometry.tensor_affines import invert, multiply, voxel_spacing
from keras_landmarks._ops.intensity_levels import (
    around,
    at_rank,
    count_of,
    levels,
    ones_where,
    sampled,
)
from keras_landmarks._ops.padding import without_padding
from keras_landmarks._ops.resampling import sample, shrink
from keras_landmarks._ops.tensors import LARGEST, is_finite

# Volumes are kept a little finer than the crops, because sampling a crop blurs once more.
OVERSAMPLING = 0.75
# This many of the brightest coarse voxels never count towards the intensity scale.
BRIGHTEST_IGNORED = 32
# Metal fills at most this many coarse voxels (a specimen spans 40^3) and this share of a scan.
# The intensity that so large a volume reaches is therefore the specimen's own bright level.
METAL_VOXELS = 500
METAL_SHARE = 0.01
# In multiples of that level: raw voxels are clipped at CEILING; coarse ones above METAL are metal.
CEILING = 4.0
METAL = 2.5
#: Up to this share of a scan may be dead voxels, of any values.
DEAD_SHARE = 0.02
INTENSITY_LIMITS = (-0.25, 6.0)
#: A normalised volume that varies by less is flat. A specimen is near 1, rounding errors far less.
FLAT = 0.25
#: Noise stays within this many standard deviations. The test for noise needs this many voxels.
NOISE_SIGMAS = 6.0
LEAST_VOXELS_OF_NOISE = 16**3


class Volume(NamedTuple):
    values: Tensor  # (D, H, W)
    affine: Tensor  # (4, 4)

    def at_spacing(self, spacing: float | Tensor) -> "Volume":
        """Smoothed and shrunk along each axis that is finer than `spacing`."""
        values, to_old = shrink(self.values, spacing / voxel_spacing(self.affine))
        return Volume(values, multiply(self.affine, to_old))

    def crops(self, grids: Tensor, shape: list) -> Tensor:
        """(N, *shape, 1), on grids (N, 4, 4) that map a crop's index to millimetres."""
        return sample(ops.expand_dims(self.values, -1), multiply(invert(self.affine), grids), shape)


def working_volumes(
    scan: Volume, coarse_mm: float, fine_mm: float, background_quantile: float
) -> tuple[Volume, Volume]:
    """The coarse and the fine volume, with the background at 0 and the specimen near 1."""
    measured, metal_share = without_extremes(scan, coarse_mm, background_quantile)
    fine = measured.at_spacing(fine_mm * OVERSAMPLING)
    coarse = fine.at_spacing(coarse_mm * OVERSAMPLING)
    low, scale = _intensity_range(coarse.values, background_quantile, metal_share)
    return (
        Volume(_normalised(coarse.values, low, scale), coarse.affine),
        Volume(_normalised(fine.values, low, scale), fine.affine),
    )


def without_extremes(
    scan: Volume, coarse_mm: float, background_quantile: float
) -> tuple[Volume, Tensor]:
    """Replaces padding by air, and clips extreme values before resampling can spread them.

    Also returns the share of the scan that may be metal. That is 0 if the specimen itself is so
    small or so faint that it could be mistaken for metal.
    """
    samples = sampled(scan.values)
    low_share = min(DEAD_SHARE, background_quantile / 2)
    voxels = (coarse_mm * OVERSAMPLING) / voxel_spacing(scan.affine)
    voxels /= scans.shape_vector(scan.values)
    share = ops.minimum(METAL_VOXELS * voxels[0] * voxels[1] * voxels[2], METAL_SHARE)
    share = ops.where(is_finite(share), share, 0.0)

    missing, samples = _without_missing(samples)
    values, samples = without_padding(_finite_or(scan.values, missing), samples, low_share)
    floor, ceiling, share = _plausible_range(samples, low_share, share)
    return Volume(_clipped(values, floor, ceiling), scan.affine), share


@scans.compiled
def _without_missing(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Non-finite voxels become zero, as around a masked specimen, or air if that is below zero."""
    known = is_finite(samples)
    missing = ops.minimum(levels(ops.where(known, samples, 0.0), ones_where(known)).air, 0.0)
    return missing, ops.where(known, samples, missing)


@scans.compiled
def _plausible_range(samples: Tensor, low_share: float, share: Tensor) -> tuple[Tensor, ...]:
    """The lowest and the highest value to keep, and the `share` of metal or 0."""
    count, whole = count_of(samples), levels(samples, ops.ones_like(samples))
    dark = -at_rank(-samples, count * low_share)
    bright, broad = (at_rank(samples, count * share * times) - whole.air for times in (1, 2))
    has_bulk = (bright > 5.5 * whole.noise) & (broad > bright / 4) & (count * share >= 16)
    has_bulk &= bright > 1e-4 * ops.abs(whole.air)
    floor = dark + INTENSITY_LIMITS[0] * (whole.air + bright - dark)
    ceiling = ops.where(has_bulk, whole.air + CEILING * bright, LARGEST)
    return floor, ceiling, ops.where(has_bulk, share, 0.0)


@scans.compiled
def _finite_or(values: Tensor, missing: Tensor) -> Tensor:
    return ops.where(is_finite(values), values, missing)


@scans.compiled
def _clipped(values: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    return ops.minimum(ops.maximum(values, low), high)


@scans.compiled
def _normalised(values: Tensor, low: Tensor, scale: Tensor) -> Tensor:
    return (values - low) / scale


@scans.compiled
def compress(values: Tensor) -> Tensor:
    """Compresses intensities for the networks, so that faint tissue stays visible beside bone."""
    return ops.log(1 + 2 * _clipped(values, *INTENSITY_LIMITS))


@scans.compiled
def shows_nothing(coarse: Tensor) -> Tensor:
    """Whether a normalised volume is flat or only noise. Doubtful cases give False."""
    # Clip, so that the squares stay finite.
    values = _clipped(coarse, -1e3, 1e3)
    values -= ops.mean(values)
    count, variance = count_of(values), ops.mean(ops.square(values))
    peak = ops.max(ops.abs(values))
    # Smoothing correlates neighbours, but only a specimen correlates voxels that are three apart.
    padded = ops.pad(values, [[0, 3]] * 3)
    beyond = padded[3:, :-3, :-3] + padded[:-3, 3:, :-3] + padded[:-3, :-3, 3:]
    by_chance = variance * ops.sqrt(3 * count)
    is_unrelated = ops.abs(ops.sum(values * beyond)) < NOISE_SIGMAS * by_chance
    # Beads are too small to show in that correlation, but they stand out as peaks.
    is_even = peak < NOISE_SIGMAS * ops.sqrt(variance)
    return (peak < FLAT) | (is_unrelated & is_even & (count >= LEAST_VOXELS_OF_NOISE))


@scans.compiled
def noise_level(crops: Tensor) -> Tensor:
    """(N, S, S, S, 1) -> (N, 1). Differences along all three axes leave little but the noise."""
    values = ops.clip(ops.squeeze(crops, 4), -INTENSITY_LIMITS[1], INTENSITY_LIMITS[1])
    values = values[:, 1:] - values[:, :-1]
    values = values[:, :, 1:] - values[:, :, :-1]
    values = values[:, :, :, 1:] - values[:, :, :, :-1]
    return ops.expand_dims(ops.mean(ops.abs(values), (1, 2, 3)), 1)


@scans.compiled
def _intensity_range(
    values: Tensor, background_quantile: float, metal_share: Tensor
) -> tuple[Tensor, Tensor]:
    count = count_of(values)
    low = -at_rank(-values, count - 1 - ops.floor((count - 1) * (1 - background_quantile)))
    # With a share of 0 this is the maximum, and nothing is metal.
    bright = at_rank(values, count * metal_share) - low
    metal = ones_where(values - low > METAL * bright + 1e-4 * ops.abs(low))
    values = ops.where(around(metal, ops.maximum) > 0, low, ops.maximum(values, low))
    top = at_rank(values, ops.minimum(ops.size(values) // 1000, BRIGHTEST_IGNORED))
    # The lower bound keeps the rounding noise of a blank scan from being amplified.
    span = ops.maximum(top - low, 1e-4 * ops.abs(low) + 1e-30)
    heights = (ops.minimum(values, top) - low) / span
    # Unlike a percentile, this weighted mean does not depend on the share of empty space.
    squares = ops.square(heights)
    typical = (ops.sum(squares * heights) + 1e-3) / (ops.sum(squares) + 1e-3)
    return low, span * ops.maximum(typical, 0.05)
