"""Raw scans -> normalised volumes at a working resolution, and crops of those."""

from typing import NamedTuple

import tensorflow as tf

from keras_landmarks._geometry.tensor_affines import invert, multiply, voxel_spacing
from keras_landmarks._ops.resampling import sample, shrink

# Volumes are kept a little finer than the crops taken from them, which blur once more.
OVERSAMPLING = 0.75
# So many coarse voxels may be metal or other outliers without changing the intensity scale.
BRIGHTEST_IGNORED = 32
INTENSITY_LIMITS = (-0.25, 6.0)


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
    finite = tf.where(tf.abs(scan.values) < 1e30, scan.values, 0.0)
    fine = Volume(finite, scan.affine).at_spacing(fine_mm * OVERSAMPLING)
    coarse = fine.at_spacing(coarse_mm * OVERSAMPLING)
    low, scale = _intensity_range(coarse.values, background_quantile)
    return (
        Volume((coarse.values - low) / scale, coarse.affine),
        Volume((fine.values - low) / scale, fine.affine),
    )


def compress(values: tf.Tensor) -> tf.Tensor:
    """What the networks see: faint tissue stays visible beside bone."""
    low, high = INTENSITY_LIMITS
    return tf.math.log(1 + 2 * tf.minimum(tf.maximum(values, low), high))


def noise_level(crops: tf.Tensor) -> tf.Tensor:
    """(N, S, S, S, 1) -> (N, 1). Differences along all three axes leave little but the noise."""
    values = tf.clip_by_value(tf.squeeze(crops, 4), -INTENSITY_LIMITS[1], INTENSITY_LIMITS[1])
    values = values[:, 1:] - values[:, :-1]
    values = values[:, :, 1:] - values[:, :, :-1]
    values = values[:, :, :, 1:] - values[:, :, :, :-1]
    return tf.expand_dims(tf.reduce_mean(tf.abs(values), [1, 2, 3]), 1)


def _intensity_range(values: tf.Tensor, background_quantile: float) -> tuple[tf.Tensor, tf.Tensor]:
    count = tf.size(values)
    above = tf.cast(tf.cast(count - 1, tf.float32) * (1 - background_quantile), tf.int32) + 1
    falling = tf.math.top_k(tf.reshape(values, [-1]), above).values
    low = falling[above - 1]
    top = falling[tf.minimum(count // 1000, tf.minimum(BRIGHTEST_IGNORED, above - 1))]
    # In a blank scan, rounding noise must not be stretched into a picture.
    span = tf.maximum(top - low, 1e-4 * tf.abs(low) + 1e-30)
    heights = (tf.minimum(falling, top) - low) / span
    # Unlike a percentile, this weighted mean does not move with the share of empty space.
    squares = tf.square(heights)
    typical = (tf.reduce_sum(squares * heights) + 1e-3) / (tf.reduce_sum(squares) + 1e-3)
    return low, span * tf.maximum(typical, 0.05)
