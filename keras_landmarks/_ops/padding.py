"""Finds the constant values that fill a scan where nothing was measured, and replaces them by air.

A constant can also be the real background: clipped air, the zeros around a masked brain, or either
value of a mask. So a constant counts as padding only on evidence, and is otherwise left alone.
"""

import operator
from functools import reduce
from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.intensity_levels import (
    TAIL,
    Levels,
    around,
    at_rank,
    count_of,
    levels,
    ones_where,
)
from keras_landmarks._ops.tensors import LARGEST, sizes

#: The search cycles through three candidates: the lowest value, the highest, and a corner's.
NUM_CANDIDATES = 3
#: Paddings can be nested, so each one found starts another cycle, up to this limit.
MAX_ITERATIONS = 9
#: Air is at -1000 Hounsfield units, and no measured value is much lower.
BELOW_AIR = -1100.0
#: The least share of a scan at which a constant of ordinary value and irregular shape is padding.
MIN_PATCH_SHARE = 0.02
#: A cavity fills at least this many voxels of a 3x3x3 neighbourhood. Noise hits single voxels.
MIN_CAVITY_VOXELS = 5
#: The relative error that readers introduce when they average equal voxels.
ROUNDING = 2e-6


class Padding(NamedTuple):
    #: The range of the padding's values.
    least: Tensor
    most: Tensor
    #: The levels of the rest of the scan.
    floor: Tensor
    air: Tensor
    #: No measured voxel is this bright, so such voxels are replaced wherever they are.
    too_bright: Tensor


def without_padding(values: Tensor, samples: Tensor, low_share: float) -> tuple[Tensor, Tensor]:
    """Cleans a scan and its samples. Up to `low_share` of them may be darker than the padding."""
    count, found, samples = _find_paddings(samples, low_share)
    values = scans.fori_loop(0, count, lambda index, values: _filled(values, found[index]), values)
    return values, samples


@scans.compiled
def _find_paddings(samples: Tensor, low_share: float) -> tuple[Tensor, Tensor, Tensor]:
    """Returns their number, a table whose first rows are each a `Padding`, and clean samples."""
    rows = ops.expand_dims(ops.arange(MAX_ITERATIONS, dtype="int32"), 1)

    def search(
        iteration: Tensor, end: Tensor, count: Tensor, found: Tensor, samples: Tensor
    ) -> tuple[Tensor, ...]:
        is_padding, row = _try_candidate(samples, iteration % NUM_CANDIDATES, low_share)
        return (
            iteration + 1,
            ops.where(is_padding, iteration + NUM_CANDIDATES + 1, end),
            count + ops.cast(is_padding, "int32"),
            ops.where(rows == count, row, found),
            ops.cond(is_padding, lambda: _filled(samples, row), lambda: samples),
        )

    found = ops.zeros([MAX_ITERATIONS, len(Padding._fields)], "float32")
    _, _, count, found, samples = ops.while_loop(
        lambda iteration, end, *_: iteration < ops.minimum(end, MAX_ITERATIONS),
        search,
        (0, NUM_CANDIDATES, 0, found, samples),
    )
    return count, found, samples


def _try_candidate(samples: Tensor, candidate: Tensor, low_share: float) -> tuple[Tensor, Tensor]:
    low = -at_rank(-samples, count_of(samples) * low_share)
    high = at_rank(samples, count_of(samples) * TAIL)
    value = ops.stack([low, high, _commonest_corner(samples, low)])[candidate]
    slack = ROUNDING * ops.abs(value)
    is_constant = ops.mean(ones_where(ops.abs(samples - value) <= slack)) > TAIL
    least = ops.where(candidate == 0, -LARGEST, value - slack)
    most = ops.where(candidate == 1, LARGEST, value + slack)
    # This runs unconditionally. Inside a `tf.cond` it would leave a function behind in
    # TensorFlow's converter, and the next TFLite export of the process would collide with it.
    is_padding, row = _judge(samples, value, least, most)
    return is_padding & is_constant, row


def _commonest_corner(samples: Tensor, low: Tensor) -> Tensor:
    """Padding around a convex field of view includes a corner. `low` is a candidate already."""
    corners = samples
    for axis, size in enumerate(sizes(samples)):
        corners = primitives.gather(corners, [0, size - 1], axis=axis)
    corners = ops.reshape(corners, [8])
    everything = ops.reshape(samples, [-1])
    counts = ops.stack([ops.sum(ones_where(everything == corners[i])) for i in range(8)])
    counts *= ones_where(corners > low + ROUNDING * ops.abs(low))
    return ops.where(ops.max(counts) > 0, corners[primitives.argmax(counts, 0)], LARGEST)


def _judge(samples: Tensor, value: Tensor, least: Tensor, most: Tensor) -> tuple[Tensor, Tensor]:
    """Returns whether a constant is padding, by any of four rules, and its `Padding` as a row."""
    marked = ones_where((samples >= least) & (samples <= most))
    connected = _connected_to_faces(marked)
    outside = reduce(ops.maximum, connected)
    # Resampling blends padding into the voxels beside it, so those are left out of the levels.
    counted = around(1 - outside, ops.minimum) * (1 - marked)
    rest = levels(samples, counted)
    gap = ops.maximum(rest.floor - value, value - rest.top)
    borders_air = _borders_air(samples, counted, outside, value, rest)
    is_measured = ~_is_label_map(samples, counted, rest)
    # Tools that mask a specimen fill its surroundings with zero or with air.
    may_be_mask = (value >= BELOW_AIR) & (value <= 0)

    # 1. It surrounds a field of view.
    by_shape = _is_field_of_view(marked, connected, value < rest.air)
    by_shape &= borders_air | (~may_be_mask & (gap > 0))
    # 2. It lies clearly below the air of a CT scan.
    below_air = (value < BELOW_AIR) & (rest.air > BELOW_AIR) & (gap > 0.5 * (rest.air - value))
    # 3. It is further from the other values than their whole range. So is the fill around a masked
    # organ, which has no air of its own around it. In that case the gap must be 50 times as wide.
    has_own_air = borders_air & (rest.contrast > 10 * rest.noise)
    far = gap > (rest.top - rest.floor) * ops.where(may_be_mask & ~has_own_air, floats(50), 1.0)
    far &= (value < rest.floor) | is_measured
    # 4. It is a large patch, brighter than air, and at least 80% connected to the scan's faces.
    # Measured matter is only constant where it saturates, and such regions are mostly enclosed.
    needed = ops.maximum(0.8 * ops.sum(marked), MIN_PATCH_SHARE * count_of(marked))
    patch = (value > rest.air + rest.tolerance) & (ops.sum(outside) > needed)
    patch &= borders_air & is_measured

    # If the rest is flat or only noise, then its outline against the constant is the specimen.
    rounding = 10 * ROUNDING * ops.abs(rest.air)
    has_structure = rest.contrast > 2 * rest.noise + rounding
    # Air needs no replacing. This includes what an earlier iteration has filled in.
    is_air = ops.abs(value - rest.air) <= rest.noise + rounding
    row = Padding(
        least=ops.where(value > rest.top, ops.minimum(least, rest.top + rest.tolerance), least),
        most=most,
        floor=rest.floor,
        air=rest.air,
        too_bright=ops.where(far & (value > rest.top), least, LARGEST),
    )
    return has_structure & ~is_air & (by_shape | below_air | far | patch), ops.stack(row)


def _borders_air(
    samples: Tensor, counted: Tensor, outside: Tensor, value: Tensor, rest: Levels
) -> Tensor:
    """Whether over a quarter of the voxels beside the constant are air.

    Padding borders on the air in the field of view, whereas a background borders on the specimen.
    """
    border = counted * around(around(outside, ops.maximum), ops.maximum)
    air = ops.sum(border * ones_where(ops.abs(samples - rest.air) <= rest.tolerance))
    # In a masked specimen, `rest.air` is really dark tissue, with much darker voxels among it.
    is_real_air = (value >= rest.air) | (rest.air - rest.floor < (rest.top - rest.floor) / 3)
    return (air > 0.25 * ops.sum(border)) & is_real_air


def _is_field_of_view(marked: Tensor, connected: list[Tensor], is_low: Tensor) -> Tensor:
    """Whether the unmarked region is convex, and either box-like or as wide as the scan."""
    outside = reduce(ops.maximum, connected)
    across = [(1, 2), (0, 2), (0, 1)]
    lost_slices = [ops.min(outside, axes, keepdims=True) for axes in across]
    beyond_hull = reduce(ops.maximum, lost_slices, reduce(ops.minimum, connected))
    inside = ops.sum(1 - outside)
    # A low constant that also fills cavities is air, so hardly any are allowed. Tissue can take
    # any other value by chance, so for those only dents in the outline count, and more may occur.
    holes = ops.where(is_low, marked, outside) - beyond_hull
    dents = ops.sum(holes * ones_where(around(holes, operator.add) >= MIN_CAVITY_VOXELS))
    allowed = ops.where(is_low, floats(0.0005), 0.03) * ops.minimum(inside, ops.sum(outside))
    widths = ops.stack([1 - ops.mean(lost) for lost in lost_slices])
    box = widths[0] * widths[1] * widths[2] * count_of(marked)
    is_wide = ops.sum(ones_where(widths > 0.9)) >= 2
    # A cylinder fills 79% of its bounding box, and an ellipsoid, like most specimens, only 52%.
    return (dents < allowed) & (is_wide | (inside > 0.7 * box))


def _is_label_map(samples: Tensor, counted: Tensor, rest: Levels) -> Tensor:
    """Whether over a quarter of the remaining bright voxels have exactly the top value."""
    bright = counted * ones_where(samples > (rest.air + rest.top) / 2)
    return ops.sum(bright * ones_where(samples == rest.top)) > 0.25 * ops.sum(bright)


def _connected_to_faces(marked: Tensor) -> list[Tensor]:
    """For each axis, the voxels that an unbroken line of marked voxels joins to a scan's face."""
    other = 1 - marked
    met = [ops.minimum(ops.cumsum(other, x), scans.cumsum_from_end(other, x)) for x in range(3)]
    return [ops.maximum(1 - count, 0.0) for count in met]


@scans.compiled
def _filled(values: Tensor, row: Tensor) -> Tensor:
    padding = Padding(*ops.unstack(row, len(Padding._fields)))

    def darker_than_air() -> Tensor:
        # Voxels that resampling has blended with the padding are raised to the floor.
        return ops.where(values <= padding.most, padding.air, ops.maximum(values, padding.floor))

    def brighter() -> Tensor:
        # Blended voxels would look like matter, so one more layer of voxels is replaced.
        marked = ones_where((values >= padding.least) & (values <= padding.most))
        replaced = around(reduce(ops.maximum, _connected_to_faces(marked)), ops.maximum)
        return ops.where((replaced > 0) | (values >= padding.too_bright), padding.air, values)

    return ops.cond(padding.most < padding.air, darker_than_air, brighter)
