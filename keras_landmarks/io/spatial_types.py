"""The types that the scan and points readers return, and the conversion from RAS to LPS."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_SCAN_SIDE, MAX_SCAN_VOXELS
from keras_landmarks.io.problems import warn

#: Values of `StoredScan.unoriented`. A NRRD or MetaImage file without geometry counts as a stack.
STACK, ANALYZE = "slice stack", "Analyze"

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {
    spelling: size
    for size, spellings in {
        1000.0: "m meter meters metre metres",
        10.0: "cm centimeter centimeters centimetre centimetres",
        1.0: "mm millimeter millimeters millimetre millimetres",
        1e-3: "um \N{MICRO SIGN}m \N{GREEK SMALL LETTER MU}m micron microns "
        "micrometer micrometers micrometre micrometres",
        1e-6: "nm nanometer nanometers nanometre nanometres",
    }.items()
    for spelling in spellings.split()
}


class NotPointsError(InputError):
    """Raised for a `.csv` or `.json` file that holds other data, as is common in a data folder."""


class Scan(NamedTuple):
    """A 3D array of voxels, with the affine that places it in space.

    Attributes:
        array: (I, J, K), in the file's own axis order.
        affine: (4, 4), from an array index to LPS millimetres.

    >>> scan = Scan(np.zeros((4, 5, 6)), np.diag([0.5, 0.5, 2.0, 1.0]))
    >>> (scan.affine @ [2, 2, 2, 1])[:3].tolist()
    [1.0, 1.0, 4.0]
    """

    array: np.ndarray
    affine: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """(I, J, K)."""
        return self.array.shape


class ScanHeader(NamedTuple):
    """The grid of a scan, without its voxels.

    Attributes:
        shape: (I, J, K), in the file's own axis order.
        affine: (4, 4), from an array index to LPS millimetres.

    >>> ScanHeader((4, 5, 6), np.eye(4)).shape
    (4, 5, 6)
    """

    shape: tuple[int, ...]
    affine: np.ndarray


class Landmarks(NamedTuple):
    """Named points.

    Attributes:
        names: K labels, as the file spells them.
        points_mm: (K, 3) LPS millimetres, NaN where a point is unlabelled.

    >>> landmarks = Landmarks(["nasion", "bregma"], np.array([[1.0, 2, 3], [np.nan] * 3]))
    >>> landmarks.labelled.tolist()
    [True, False]
    """

    names: list[str]
    points_mm: np.ndarray

    @property
    def labelled(self) -> np.ndarray:
        """A (K,) mask of the points that have a position."""
        return np.isfinite(self.points_mm).all(axis=-1)


class StoredScan(NamedTuple):
    """A scan whose header has been read. `slices()` yields one (J, I) array for each k."""

    shape: tuple[int, ...]
    affine: np.ndarray
    slices: Callable[[], Iterator[np.ndarray]]
    #: The kind of file if it states no orientation, else "". `affine` is then Slicer's guess.
    unoriented: str = ""
    #: Whether the file states no voxel size. `affine` then assumes 1 mm.
    unsized: bool = False


def three_sizes(path: Path, sizes: list[int]) -> tuple[int, ...]:
    """Returns the shape of a file's one 3D volume. Any further axes must have length 1."""
    if len(sizes) < 3 or any(size != 1 for size in sizes[3:]):
        raise InputError(
            f"{path} is {len(sizes)}D ({' x '.join(map(str, sizes))}), but a scan must be one 3D "
            "volume. Save the volume you want as a file of its own."
        )
    refuse_oversized(path, tuple(sizes[:3]))
    return tuple(sizes[:3])


def refuse_oversized(path: Path, shape: tuple[int, ...]) -> None:
    if not all(1 <= size <= MAX_SCAN_SIDE for size in shape) or math.prod(shape) > MAX_SCAN_VOXELS:
        raise InputError(
            f"{path} has the shape {shape}. A side must be 1 to {MAX_SCAN_SIDE:,} voxels, and the "
            f"limit for a whole scan is {MAX_SCAN_VOXELS:,}."
        )


def mm_per_unit(path: Path, unit: str) -> float:
    if unit.strip().lower() not in MM_PER_UNIT:
        raise InputError(f"{path} is measured in {unit[:40]!r}. Expected mm, um, cm or m.")
    return MM_PER_UNIT[unit.strip().lower()]


def to_lps(path: Path, points: np.ndarray, stated: Iterable[str], given: str | None) -> np.ndarray:
    """Converts points to LPS from the system that the file states, or else the one `given`."""
    systems = sorted({system.strip().upper() for system in stated} - {""})
    if len(systems) > 1:
        raise InputError(f"{path} states more than one coordinate system: {', '.join(systems)}.")
    system = systems[0] if systems else given
    if not system:
        raise InputError(
            f"{path} does not say whether its points are LPS or RAS. State it with "
            "--coordinate-system (coordinate_system= in Python)."
        )
    if system.upper() not in ("LPS", "RAS"):
        raise InputError(f"{path}: the coordinate system must be LPS or RAS, not {system!r}.")
    if given and system.upper() != given.upper():
        warn(f"{path} says that it is {system}, so {given} is not applied.")
    # Adding zero turns -0.0 into 0.0.
    return points * (RAS_TO_LPS.diagonal()[:3] if system.upper() == "RAS" else 1.0) + 0.0
