"""Prepares raw scans as normalised volumes at a working resolution, and cuts crops from them."""

from typing import NamedTuple

import tensorflow as tf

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
    values: tf.Tensor  # (D, H, W)
    affine: tf.Tensor  # (4, 4)

    def at_spacing(self, spacing: float | tf.Tensor) -> "Volume":
        """Smoothed and shrunk along each axis that is finer than `spacing`."""
        values, to_old = shrink(self.values, spacing / voxel_spacing(self.affine))
        return Volume(values, multiply(self.affine, to_old))

    def crops(self, grids: tf.Tensor, shape: list) -> tf.Tensor:
        """(N, *shape, 1), on grids (N, 4, 4) that map a crop's index to millimetres."""
        return sample(tf.expand_dims(self.values, -1), multiply(invert(self.affine), grids), shape)


def working_volumes(
    scan: Volume, coarse_mm: float, fine_mm: float, background_quantile: float
) -> tuple[Volume, Volume]:
    """The coarse and the fine volume, with the background at 0 and the specimen near 1."""
    measured, metal_share = without_extremes(scan, coarse_mm, background_quantile)
    fine = measured.at_spacing(fine_mm * OVERSAMPLING)
    coarse = fine.at_spacing(coarse_mm * OVERSAMPLING)
    low, scale = _intensity_range(coarse.values, background_quantile, metal_share)
    return (
        Volume((coarse.values - low) / scale, coarse.affine),
        Volume((fine.values - low) / scale, fine.affine),
    )


def without_extremes(
    scan: Volume, coarse_mm: float, background_quantile: float
) -> tuple[Volume, tf.Tensor]:
    """Replaces padding by air, and clips extreme values before resampling can spread them.

    Also returns the share of the scan that may be metal. That is 0 if the specimen itself is so
    small or so faint that it could be mistaken for metal.
    """
    samples = sampled(scan.values)
    count, low_share = count_of(samples), min(DEAD_SHARE, background_quantile / 2)
    voxels = (coarse_mm * OVERSAMPLING) / voxel_spacing(scan.affine)
    voxels /= tf.cast(tf.shape(scan.values), tf.float32)
    share = tf.minimum(METAL_VOXELS * voxels[0] * voxels[1] * voxels[2], METAL_SHARE)
    share = tf.where(is_finite(share), share, 0.0)

    # Non-finite voxels become zero, as around a masked specimen, or air if that lies below zero.
    known = is_finite(samples)
    missing = tf.minimum(levels(tf.where(known, samples, 0.0), ones_where(known)).air, 0.0)
    values, samples = without_padding(
        tf.where(is_finite(scan.values), scan.values, missing),
        tf.where(known, samples, missing),
        low_share,
    )

    whole = levels(samples, tf.ones_like(samples))
    dark = -at_rank(-samples, count * low_share)
    bright, broad = (at_rank(samples, count * share * times) - whole.air for times in (1, 2))
    has_bulk = (bright > 5.5 * whole.noise) & (broad > bright / 4) & (count * share >= 16)
    has_bulk &= bright > 1e-4 * tf.abs(whole.air)
    floor = dark + INTENSITY_LIMITS[0] * (whole.air + bright - dark)
    ceiling = tf.where(has_bulk, whole.air + CEILING * bright, LARGEST)
    values = tf.minimum(tf.maximum(values, floor), ceiling)
    return Volume(values, scan.affine), tf.where(has_bulk, share, 0.0)


def compress(values: tf.Tensor) -> tf.Tensor:
    """Compresses intensities for the networks, so that faint tissue stays visible beside bone."""
    low, high = INTENSITY_LIMITS
    return tf.math.log(1 + 2 * tf.minimum(tf.maximum(values, low), high))


def shows_nothing(coarse: tf.Tensor) -> tf.Tensor:
    """Whether a normalised volume is flat or only noise. Doubtful cases give False."""
    # Clip, so that the squares stay finite.
    values = tf.minimum(tf.maximum(coarse, -1e3), 1e3)
    values -= tf.reduce_mean(values)
    count, variance = count_of(values), tf.reduce_mean(tf.square(values))
    peak = tf.reduce_max(tf.abs(values))
    # Smoothing correlates neighbours, but only a specimen correlates voxels that are three apart.
    padded = tf.pad(values, [[0, 3]] * 3)
    beyond = padded[3:, :-3, :-3] + padded[:-3, 3:, :-3] + padded[:-3, :-3, 3:]
    by_chance = variance * tf.sqrt(3 * count)
    is_unrelated = tf.abs(tf.reduce_sum(values * beyond)) < NOISE_SIGMAS * by_chance
    # Beads are too small to show in that correlation, but they stand out as peaks.
    is_even = peak < NOISE_SIGMAS * tf.sqrt(variance)
    return (peak < FLAT) | (is_unrelated & is_even & (count >= LEAST_VOXELS_OF_NOISE))


def noise_level(crops: tf.Tensor) -> tf.Tensor:
    """(N, S, S, S, 1) -> (N, 1). Differences along all three axes leave little but the noise."""
    values = tf.clip_by_value(tf.squeeze(crops, 4), -INTENSITY_LIMITS[1], INTENSITY_LIMITS[1])
    values = values[:, 1:] - values[:, :-1]
    values = values[:, :, 1:] - values[:, :, :-1]
    values = values[:, :, :, 1:] - values[:, :, :, :-1]
    return tf.expand_dims(tf.reduce_mean(tf.abs(values), [1, 2, 3]), 1)


def _intensity_range(
    values: tf.Tensor, background_quantile: float, metal_share: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    count = count_of(values)
    low = -at_rank(-values, count - 1 - tf.floor((count - 1) * (1 - background_quantile)))
    # With a share of 0 this is the maximum, and nothing is metal.
    bright = at_rank(values, count * metal_share) - low
    metal = ones_where(values - low > METAL * bright + 1e-4 * tf.abs(low))
    values = tf.where(around(metal, tf.maximum) > 0, low, tf.maximum(values, low))
    top = at_rank(values, tf.minimum(tf.size(values) // 1000, BRIGHTEST_IGNORED))
    # The lower bound keeps the rounding noise of a blank scan from being amplified.
    span = tf.maximum(top - low, 1e-4 * tf.abs(low) + 1e-30)
    heights = (tf.minimum(values, top) - low) / span
    # Unlike a percentile, this weighted mean does not depend on the share of empty space.
    squares = tf.square(heights)
    typical = (tf.reduce_sum(squares * heights) + 1e-3) / (tf.reduce_sum(squares) + 1e-3)
    return low, span * tf.maximum(typical, 0.05)
