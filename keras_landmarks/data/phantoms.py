"""Generated scans whose landmarks are known exactly."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_landmarks._ops.phantoms import PARTS, draw_phantom
from keras_landmarks.io import Landmarks, Scan, write_landmarks, write_scan


def make_phantom(
    seed: int, *, size_mm: float = 48.0, spacing: float | Sequence[float] = 1.0, noise: float = 0.03
) -> tuple[Scan, Landmarks]:
    """A shell with six marked parts inside, randomly aligned and of a slightly random shape.

    Args:
        seed: The same seed gives the same phantom.
        size_mm: The side of the field of view, which the specimen nearly fills.
        spacing: The voxel size in millimetres, for all axes or for each.
        noise: The standard deviation of the noise, where the shell's intensity is 1.

    Example:
        >>> scan, landmarks = make_phantom(0, size_mm=200, spacing=(4, 4, 8))
        >>> scan.array.shape, landmarks.points_mm.shape
        ((50, 50, 25), (6, 3))
    """
    phantom = draw_phantom(seed, size_mm=size_mm, spacing=spacing, noise=noise)
    return Scan(phantom.array, phantom.affine), Landmarks(list(PARTS), phantom.points_mm)


def write_phantoms(folder: str | Path, seeds: Sequence[int], **options: Any) -> list[Path]:
    """Writes a data set for `train`, and returns the scans' paths.

    Args:
        folder: Where to write a NIfTI scan and a Slicer points file for each seed.
        seeds: One for each phantom.
        **options: Those of `make_phantom`.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     [path.name for path in write_phantoms(folder, range(2), spacing=4)]
        ['phantom_000.nii.gz', 'phantom_001.nii.gz']
    """
    paths = []
    for seed in seeds:
        scan, landmarks = make_phantom(seed, **options)
        paths.append(Path(folder) / f"phantom_{seed:03}.nii.gz")
        write_scan(paths[-1], scan)
        write_landmarks(Path(folder) / f"phantom_{seed:03}.mrk.json", landmarks)
    return paths
