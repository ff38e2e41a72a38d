"""Statistics of one mask, from which `meanings` infers what its values stand for."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from keras_landmarks._tasks.pixels.masks.coding import Mask

# Scribbles leave at least this share of a mask at 0.
MOSTLY_EMPTY = 0.75
# A region is a stroke if its box's squared diagonal over its area exceeds this.
# The ratio is 2.5 for a disc, and length / width for a stroke.
ELONGATED = 5
# A region up to HAIRLINE pixels wide has no clear shape, so it only needs a ratio above DASH.
HAIRLINE, DASH = 3, 3
# A soft edge has at least this many intermediate values between the solid ones.
FEWEST_SHADES = 3
# Lossy compression leaves specks of at least this many values around an edge.
FEWEST_RIPPLES = 12
# Mild compression leaves fewer, just below white. Nobody picks such a class value next to 255.
NEARLY_WHITE = 252


@dataclass(frozen=True)
class Census:
    #: How many pixels have each value, in all and along the border.
    areas: Counter[int]
    border: Counter[int]
    #: The values that cover several separate regions.
    scattered: frozenset[int] = frozenset()
    #: How many pixels lie in long thin regions or single dots, if the mask is mostly 0.
    in_strokes: int = 0
    #: Whether values fade into each other, as after resizing, blurring or lossy compression.
    is_soft: bool = False
    is_colour: bool = False
    colour_of: dict[int, int] = field(default_factory=dict)

    @property
    def values(self) -> frozenset[int]:
        return frozenset(self.areas)

    def in_colours(self) -> "Census":
        def recounted(counts: Counter[int]) -> Counter[int]:
            merged: Counter[int] = Counter()
            for value, count in counts.items():
                merged[self.colour_of[value]] += count
            return merged

        areas, border = recounted(self.areas), recounted(self.border)
        scattered = frozenset(self.colour_of[value] for value in self.scattered)
        return replace(self, areas=areas, border=border, scattered=scattered)


def take_census(mask: Mask) -> Census:
    values = mask.values
    areas = _counted(values)
    present = np.array(list(areas))
    border = _counted(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]))
    colour_of = dict(zip(areas, mask.colours_of(present).tolist(), strict=True))
    census = Census(areas, border, is_colour=mask.is_colour, colour_of=colour_of)
    if len(areas) == 1:
        return census
    regions = _regions(values)
    owners = np.full(regions.max() + 1, present[0] - 1)
    for region_rows, rows in zip(*(np.array_split(x, 16) for x in (regions, values)), strict=True):
        owners[region_rows] = rows
    is_sparse = areas[0] >= MOSTLY_EMPTY * values.size
    scattered = census.values & {value for value, count in _counted(owners).items() if count > 1}
    return replace(
        census,
        scattered=scattered,
        in_strokes=_in_strokes(regions, values != 0) if is_sparse else 0,
        is_soft=_is_soft(values, present, scattered),
    )


def _counted(values: np.ndarray) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _regions(values: np.ndarray) -> np.ndarray:
    """Labels the connected components of equal value."""
    import SimpleITK as sitk  # Slow to import, and every command imports the tasks.

    image = sitk.GetImageFromArray(values)
    return sitk.GetArrayFromImage(sitk.ScalarConnectedComponent(image, 0.0, True))


def _in_strokes(regions: np.ndarray, marked: np.ndarray) -> int:
    places = np.nonzero(marked)
    owners = regions[places]
    areas = np.bincount(owners)
    squared_diagonals = np.zeros(len(areas))
    for along in places:
        first, last = np.full(len(areas), along.max()), np.zeros(len(areas), along.dtype)
        np.minimum.at(first, owners, along)
        np.maximum.at(last, owners, along)
        squared_diagonals += (last - first + 1.0) ** 2
    needed = np.where(areas**2 <= HAIRLINE**2 * squared_diagonals, DASH, ELONGATED)
    return int(areas[(squared_diagonals > needed * areas) | (areas <= 2)].sum())


def _is_soft(values: np.ndarray, present: np.ndarray, scattered: frozenset[int]) -> bool:
    """Whether most values fill no 2 x 2 block, and lie in specks or on slopes between others."""
    if 2 < len(present) < FEWEST_RIPPLES and present[-1] == 255 and present[-2] >= NEARLY_WHITE:
        return True
    if len(present) <= FEWEST_SHADES:
        return False
    own, right, below = values[:-1, :-1], values[:-1, 1:], values[1:, :-1]
    solid = np.unique(own[(own == right) & (own == below) & (own == values[1:, 1:])])
    shades = np.setdiff1d(present, solid)
    if not len(solid) or len(shades) < max(FEWEST_SHADES, len(solid)):
        return False
    if len(scattered.intersection(shades.tolist())) >= FEWEST_RIPPLES:
        return True
    rows, columns = np.nonzero(np.isin(values[1:-1, 1:-1], shades))
    middle = values[rows + 1, columns + 1]
    around = np.array([values[rows + y, columns + x] for y, x in [(0, 1), (2, 1), (1, 0), (1, 2)]])
    on_slope = (around.min(0) < middle) & (middle < around.max(0))
    return bool(2 * on_slope.sum() > len(middle))
