"""Finds the constants that stand where a scanner measured nothing, and puts air in their place.

A constant may just as well be the background itself: clipped air, the zeros around a masked brain,
either value of a mask. So it counts as padding only on evidence, and otherwise nothing changes.
"""

from functools import reduce
from typing import NamedTuple

import tensorflow as tf

from keras_landmarks._ops.finite import LARGEST
from keras_landmarks._ops.intensity_levels import (
    TAIL,
    Levels,
    around,
    at_rank,
    count_of,
    levels,
    ones_where,
)

#: A turn tries the lowest constant, the highest, or one in a corner. Paddings may be nested.
KINDS = 3
MOST_TURNS = 9
#: Air is at -1000 Hounsfield units, and nothing that is measured lies much lower.
BELOW_AIR = -1100.0
#: The least share of a scan at which a constant of ordinary value and irregular shape is padding.
LEAST_PATCH = 0.02
#: Noise reaches a constant in single voxels, and a cavity in so many of 27.
LEAST_CAVITY = 5
# Averaging equal voxels, as the readers do, changes their last digits.
ROUNDING = 2e-6


class Padding(NamedTuple):
    #: Its values lie between these two.
    least: tf.Tensor
    most: tf.Tensor
    #: The levels of the rest of the scan.
    floor: tf.Tensor
    air: tf.Tensor
    #: Nothing that was measured is this bright, so such voxels go wherever they are.
    foreign: tf.Tensor


def without_padding(
    values: tf.Tensor, samples: tf.Tensor, low_share: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """A scan and its samples. Up to `low_share` of them may be darker than its padding."""
    rows = tf.expand_dims(tf.range(MOST_TURNS), 1)

    def search(
        turn: tf.Tensor, last: tf.Tensor, count: tf.Tensor, found: tf.Tensor, samples: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        low = -at_rank(-samples, count_of(samples) * low_share)
        high = at_rank(samples, count_of(samples) * TAIL)
        kind = turn % KINDS
        value = tf.stack([low, high, _commonest_corner(samples, low)])[kind]
        slack = ROUNDING * tf.abs(value)
        is_constant = tf.reduce_mean(ones_where(tf.abs(samples - value) <= slack)) > TAIL
        least = tf.where(kind == 0, -LARGEST, value - slack)
        most = tf.where(kind == 1, LARGEST, value + slack)
        # Inside a `tf.cond`, this would leave a function behind in TensorFlow's converter, with
        # which the process's next TFLite export collides.
        is_padding, row = _judged(samples, value, least, most)
        is_padding &= is_constant
        return (
            turn + 1,
            tf.where(is_padding, turn + KINDS + 1, last),
            count + tf.cast(is_padding, tf.int32),
            tf.where(rows == count, row, found),
            tf.cond(is_padding, lambda: _filled(samples, row), lambda: samples),
        )

    found = tf.zeros([MOST_TURNS, len(Padding._fields)])
    volume, scalar = tf.TensorShape([None] * 3), tf.TensorShape([])
    _, _, count, found, samples = tf.while_loop(
        lambda turn, last, *_: turn < tf.minimum(last, MOST_TURNS),
        search,
        (tf.constant(0), tf.constant(KINDS), tf.constant(0), found, samples),
        shape_invariants=(scalar, scalar, scalar, found.shape, volume),
    )
    _, values = tf.while_loop(
        lambda index, _: index < count,
        lambda index, values: (index + 1, _filled(values, found[index])),
        (tf.constant(0), values),
        shape_invariants=(scalar, volume),
    )
    return values, samples


def _commonest_corner(samples: tf.Tensor, low: tf.Tensor) -> tf.Tensor:
    """Whatever a convex field of view leaves out includes a corner. `low` has its own turn."""
    corners = samples
    for axis in range(3):
        corners = tf.gather(corners, [0, tf.shape(samples)[axis] - 1], axis=axis)
    corners = tf.reshape(corners, [8])
    everything = tf.reshape(samples, [-1])
    counts = tf.stack([tf.reduce_sum(ones_where(everything == corners[i])) for i in range(8)])
    counts *= ones_where(corners > low + ROUNDING * tf.abs(low))
    return tf.where(tf.reduce_max(counts) > 0, corners[tf.argmax(counts, 0, tf.int32)], LARGEST)


def _judged(
    samples: tf.Tensor, value: tf.Tensor, least: tf.Tensor, most: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Whether a constant is padding, and its `Padding` as one row."""
    marked = ones_where((samples >= least) & (samples <= most))
    reached = _reached(marked)
    outside = reduce(tf.maximum, reached)
    # Resampling blends padding into the voxels beside it, so those say nothing about the scan.
    counted = around(1 - outside, tf.minimum) * (1 - marked)
    rest = levels(samples, counted)
    gap = tf.maximum(rest.floor - value, value - rest.top)
    span = rest.top - rest.floor

    # A scanner's field of view ends in air. A background ends at the specimen.
    shore = counted * around(around(outside, tf.maximum), tf.maximum)
    tolerance = 0.1 * (rest.matter - rest.air) + 2 * rest.noise
    empty = tf.reduce_sum(shore * ones_where(tf.abs(samples - rest.air) <= tolerance))
    ends_in_air = empty > 0.25 * tf.reduce_sum(shore)
    # In a masked specimen, the darkest regions are tissue, with much darker voxels among them.
    ends_in_air &= (value >= rest.air) | (rest.air - rest.floor < span / 3)
    # Tools that mask a specimen fill the rest with zero or with air.
    customary = (value >= BELOW_AIR) & (value <= 0)
    by_shape = _is_field_of_view(marked, reached, value < rest.air) & (
        ends_in_air | (~customary & (gap > 0))
    )
    below_air = (value < BELOW_AIR) & (rest.air > BELOW_AIR) & (gap > 0.5 * (rest.air - value))
    is_measured = ~_is_drawn(samples, counted, rest)
    # A masked organ lies far above its air too, but has no empty space of its own around it.
    has_own_air = ends_in_air & (rest.matter - rest.air > 10 * rest.noise)
    far = gap > span * tf.where(customary & ~has_own_air, 50.0, 1.0)
    far &= (value < rest.floor) | is_measured
    # Matter is never one constant among measured values, unless it saturates, and then it is
    # mostly enclosed.
    hangs_on = tf.reduce_sum(outside) > tf.maximum(
        0.8 * tf.reduce_sum(marked), LEAST_PATCH * count_of(marked)
    )
    patch = (value > rest.air + tolerance) & ends_in_air & is_measured & hangs_on
    # If the rest is flat or mere noise, its outline against the constant is the specimen.
    rounding = 10 * ROUNDING * tf.abs(rest.air)
    shows_something = rest.matter - rest.air > 2 * rest.noise + rounding
    # Such as what an earlier turn has filled.
    is_air = tf.abs(value - rest.air) <= rest.noise + rounding
    row = Padding(
        tf.where(value > rest.top, tf.minimum(least, rest.top + tolerance), least),
        most,
        rest.floor,
        rest.air,
        tf.where(far & (value > rest.top), least, LARGEST),
    )
    return shows_something & ~is_air & (by_shape | below_air | far | patch), tf.stack(row)


def _is_field_of_view(marked: tf.Tensor, reached: list[tf.Tensor], is_low: tf.Tensor) -> tf.Tensor:
    """Whether what is left is convex, and either box-like or as wide as the scan."""
    outside = reduce(tf.maximum, reached)
    across = [[1, 2], [0, 2], [0, 1]]
    lost_slices = [tf.reduce_min(outside, axes, keepdims=True) for axes in across]
    clear = reduce(tf.maximum, lost_slices, reduce(tf.minimum, reached))
    inside = tf.reduce_sum(1 - outside)
    # A low constant in cavities is air. Tissue can have any other value by chance.
    holes = tf.where(is_low, marked, outside) - clear
    dents = tf.reduce_sum(holes * ones_where(around(holes, tf.add) >= LEAST_CAVITY))
    allowed = tf.where(is_low, 0.0005, 0.03) * tf.minimum(inside, tf.reduce_sum(outside))
    widths = tf.stack([1 - tf.reduce_mean(lost) for lost in lost_slices])
    box = widths[0] * widths[1] * widths[2] * count_of(marked)
    is_wide = tf.reduce_sum(ones_where(widths > 0.9)) >= 2
    return (dents < allowed) & (is_wide | (inside > 0.7 * box))


def _is_drawn(samples: tf.Tensor, counted: tf.Tensor, rest: Levels) -> tf.Tensor:
    """Whether the rest is a constant at its top too, as in a map of labels."""
    bright = counted * ones_where(samples > (rest.air + rest.top) / 2)
    return tf.reduce_sum(bright * ones_where(samples == rest.top)) > 0.25 * tf.reduce_sum(bright)


def _reached(marked: tf.Tensor) -> list[tf.Tensor]:
    """For each axis, the marked voxels that marked voxels alone join to a face along it."""
    other = 1 - marked
    met = [tf.minimum(tf.cumsum(other, x), tf.cumsum(other, x, reverse=True)) for x in range(3)]
    return [tf.maximum(1 - count, 0.0) for count in met]


def _filled(values: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    padding = Padding(*tf.unstack(row, len(Padding._fields)))

    def low() -> tf.Tensor:
        # What it has bled into is lifted to the floor.
        return tf.where(values <= padding.most, padding.air, tf.maximum(values, padding.floor))

    def other() -> tf.Tensor:
        # What it has bled into looks like matter, so one more layer goes.
        marked = ones_where((values >= padding.least) & (values <= padding.most))
        gone = around(reduce(tf.maximum, _reached(marked)), tf.maximum)
        return tf.where((gone > 0) | (values >= padding.foreign), padding.air, values)

    return tf.cond(padding.most < padding.air, low, other)
