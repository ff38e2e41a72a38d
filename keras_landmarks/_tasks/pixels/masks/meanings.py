"""Infers from statistics of the masks which values are classes, objects, background or void."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.masks.coding import GREY, MAX_CLASSES, Coding, Mask, regions_of
from keras_landmarks._tasks.pixels.recipe import MaskKind, PixelData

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
# Most data sets have fewer classes than this, so this many values in a mask suggest instances.
MANY_VALUES = 16
# A mask that has used up its numbers still has this share of them, after some objects were deleted.
NEARLY_ALL = 0.9
WHITE = 255 * GREY
#: The values that programs use for the foreground of a binary mask.
MARKS = {1, 255, 65535, GREY, WHITE}
#: The colour that Pascal VOC's palette gives to 255.
VOID_COLOUR = 0xE0E0C0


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
    #: How many regions are not 0, and the highest number that the file can hold.
    regions: int = 0
    capacity: int = 0

    @property
    def has_overflowed(self) -> bool:
        """Whether the numbers have run out, and began again or stayed at the last."""
        is_full = self.capacity in self.areas and len(self.areas) > NEARLY_ALL * self.capacity
        return is_full and self.regions > self.capacity and not self.is_soft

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
    regions = regions_of(values)
    owners = np.full(regions.max() + 1, present[0] - 1)
    for region_rows, rows in zip(*(np.array_split(x, 16) for x in (regions, values)), strict=True):
        owners[region_rows] = rows
    is_sparse = areas[0] >= MOSTLY_EMPTY * values.size
    counts = {value: count for value, count in _counted(owners).items() if value in areas}
    scattered = frozenset(value for value, count in counts.items() if count > 1)
    return replace(
        census,
        scattered=scattered,
        regions=sum(counts.values()) - counts.get(0, 0),
        capacity=np.iinfo(values.dtype).max,
        in_strokes=_in_strokes(regions, values != 0) if is_sparse else 0,
        is_soft=_is_soft(values, present, scattered),
    )


def _counted(values: np.ndarray) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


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


def infer_coding(censuses: Sequence[Census], data: PixelData, folder: Path) -> Coding:
    coding = Coding("classes", colours=_colours_carry_the_meaning(censuses))
    censuses = as_read(censuses, coding)
    background = data.background
    on_paper = coding.colours and _leading_on_borders(censuses) == WHITE
    if background is None and on_paper and data.unlabelled != WHITE:
        background = WHITE
    coding = replace(coding, background=background or 0)
    kind = data.masks
    if kind is None and data.unlabelled is None and look_like_scribbles(censuses):
        raise InputError(
            f"The masks in {folder} look like scribbles: thin strokes, and 0 nearly everywhere. "
            "If 0 is unlabelled and the lowest other value is the background, pass --masks "
            "scribbles. If 0 is the background, pass --masks classes."
        )
    coding = replace(coding, unlabelled=_unlabelled(censuses, data, coding))
    sets = [census.values - {coding.unlabelled} for census in censuses]
    values = sorted(frozenset().union(*sets), key=lambda value: (value != background, value))
    shown = ", ".join(map(coding.name, values[:6])) + (", ..." if len(values) > 6 else "")
    if background is not None and background not in values:
        raise InputError(f"--background is none of the values in {folder}, which are {shown}.")
    if values and min(values) < 0 and background != min(values):
        raise InputError(
            f"The masks in {folder} hold the negative value {min(values)}. If it marks what is in "
            f"no class, pass --unlabelled={min(values)}. If it is the background, pass "
            f"--background={min(values)}."
        )
    binary = coding.unlabelled != coding.background and _is_binary(sets, coding.background)
    if kind is None:
        kind = "classes" if binary else _evident_kind(censuses, sets, values, coding)
    if kind is None:
        raise InputError(
            f"The masks in {folder} are ambiguous: their values ({shown}) could be classes, or "
            "numbers of single objects. Pass --masks classes or --masks instances "
            "(in a recipe, `masks` under [data])."
        )
    if kind == "instances" or binary:
        return replace(coding, kind=kind)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The masks in {folder} hold {len(values)} values, and the limit is {MAX_CLASSES} "
            "classes. If they number single objects, pass --masks instances."
        )
    return replace(coding, kind=kind, values=values, background=0)


def as_read(censuses: Sequence[Census], coding: Coding) -> list[Census]:
    return [census.in_colours() if coding.colours else census for census in censuses]


def values_in(censuses: Sequence[Census], coding: Coding) -> frozenset[int]:
    return frozenset().union(*(census.values for census in as_read(censuses, coding)))


def look_like_scribbles(censuses: Sequence[Census]) -> bool:
    areas = sum((census.areas for census in censuses), Counter[int]())
    marked = areas.total() - areas[0]
    return (
        2 <= len(areas.keys() - {0}) < MANY_VALUES
        and areas[0] >= MOSTLY_EMPTY * areas.total()
        and 2 * sum(census.in_strokes for census in censuses) > marked
        and not _is_binary([census.values for census in censuses], 0)
        and _void(censuses, Coding("classes")) is None
    )


def likelier_background(censuses: Sequence[Census], coding: Coding) -> int | None:
    """Returns the value that fills the masks' borders, if `coding` takes it for an object."""
    leading = _leading_on_borders(as_read(censuses, coding))
    taken = coding.background if coding.values is None else coding.values[0]
    return None if leading in (taken, coding.unlabelled) else leading


def void_among(values: frozenset[int]) -> int | None:
    """Returns 255 or 65535 if it lies far above class numbers that count up from 0 or 1."""
    void, *others = sorted(values, reverse=True)
    counts_up = len(others) > 1 and others[0] <= max(2 * MANY_VALUES, 2 * len(others))
    return void if void in (255, 65535) and counts_up and others[0] < void - 1 else None


def _unlabelled(censuses: Sequence[Census], data: PixelData, coding: Coding) -> int | None:
    if data.unlabelled is not None:
        return None if data.unlabelled == "none" else data.unlabelled
    if data.masks == "scribbles":
        return 0
    void = _void(censuses, coding)
    return None if void == data.background else void


def _void(censuses: Sequence[Census], coding: Coding) -> int | None:
    sets = [census.values for census in censuses]
    if _is_binary(sets, coding.background):
        return None
    values = frozenset().union(*sets)
    if coding.colours:
        return VOID_COLOUR if VOID_COLOUR in values else None
    return void_among(values)


def _colours_carry_the_meaning(censuses: Sequence[Census]) -> bool:
    """Whether to compare masks by colour: optimisers store them as grey, or reorder the palette."""
    if any(census.is_colour for census in censuses):
        return True
    if any(len(set(census.colour_of.values())) < len(census.colour_of) for census in censuses):
        return False
    pairs = {pair for census in censuses for pair in census.colour_of.items()}
    colours = {colour for _, colour in pairs}
    return len(colours) < len(pairs) and len(colours) <= 2 * MANY_VALUES


def _leading_on_borders(censuses: Sequence[Census]) -> int | None:
    border = sum((census.border for census in censuses), Counter[int]())
    ((value, count),) = border.most_common(1)
    return value if count > 0.8 * border.total() else None


def _is_binary(sets: Sequence[frozenset[int]], background: int) -> bool:
    """Whether there is one foreground value."""
    marks = {values - {background} for values in sets} - {frozenset()}
    used = frozenset().union(*marks)
    return all(len(mark) == 1 for mark in marks) and (len(used) < 2 or used <= MARKS)


def _evident_kind(
    censuses: Sequence[Census], sets: Sequence[frozenset[int]], values: list[int], coding: Coding
) -> MaskKind | None:
    """Tells instances from classes, or returns None if the masks are ambiguous.

    An instance is one region, and their number varies. A class has many regions, and there are few.
    """
    if coding.unlabelled == 0:
        return "scribbles"
    if any(census.has_overflowed for census in censuses):
        return "instances"
    objects = [present - set(values[:1]) for present in sets]
    counts = [len(present) for present in objects]
    split = sum(len(own & census.scattered) for own, census in zip(objects, censuses, strict=True))
    scattered = split / max(sum(counts), 1)
    most = max(counts)
    varies = most >= 1.5 * min(counts) or most >= MAX_CLASSES
    if scattered < 0.1 and most >= MANY_VALUES and varies:
        return "instances"
    if len(values) > 2 * MANY_VALUES:
        return None
    # With a void value, masks can be instances only if each counts up to a different last number.
    numbered = len(set(counts)) > 1 and all(own == set(values[1 : len(own) + 1]) for own in objects)
    return "classes" if scattered > 0.4 or (coding.unlabelled and not numbered) else None
