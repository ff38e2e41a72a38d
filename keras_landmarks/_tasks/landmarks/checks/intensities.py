"""Scales a scan to 0 to 1 for the checks, ignoring padding and metal. Needs no TensorFlow."""

import numpy as np

#: Padding covers at least this share of the scan's faces.
_PADDED_FACES = 0.05
#: A box or a round field of view fills this share of its bounding box, and a specimen does not.
_FIELD_OF_VIEW = 0.65
#: A value is metal or a hot voxel if it lies this many bulk ranges above the bulk's low end.
#: The bulk range runs from the 2nd to the 99th percentile.
_METAL = 4
#: Matter differs from the background by this share of the scan's range, and by more than noise.
_MATTER, _NOISE_SIGMAS = 0.05, 5
#: A background brighter than this share of the range is tissue: the specimen fills the scan.
_BRIGHTEST_BACKGROUND = 0.25


def without_padding(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replaces padding by the intensity of the air beside it. Also returns the padding's mask."""
    unchanged = array, np.zeros(array.shape, bool)
    values, counts = np.unique(_faces(array), return_counts=True)
    if counts.max() < _PADDED_FACES * counts.sum():
        return unchanged
    value = values[counts.argmax()]
    padding = _reached_from_faces(array == value)
    # Shrinking a scan mixes the padding into the voxels that touch it.
    blurred = _grown(padding)
    beside = array[_grown(blurred) & ~blurred]
    if not beside.size:
        return unchanged
    air, (dark, bright) = np.median(beside), np.percentile(array[~blurred], [2, 99])
    if not 0 < _MATTER * (bright - dark) < abs(value - air):
        return unchanged
    sides = [np.ptp(indices) + 1 for indices in np.nonzero(~padding)]
    if value < air and (~padding).sum() < _FIELD_OF_VIEW * np.prod(sides):
        return unchanged
    # Padding that was thinner than a shrunk voxel survives only as such mixed, dark voxels.
    return np.where(blurred | (array < dark), air, array), padding


def normalised(array: np.ndarray) -> np.ndarray:
    dark, bright = np.percentile(array, [2, 99])
    values = array
    # A specimen too small to set the bulk range would pass for metal, so it is not clipped.
    if bright - dark > 2 * _NOISE_SIGMAS * _background(array)[1]:
        floor, ceiling = dark - (bright - dark), dark + _METAL * (bright - dark)
        values = array[(array >= floor) & (array <= ceiling)]
        array = array.clip(floor, ceiling)
    low, high = np.percentile(values, [0.5, 99.9])
    low, high = (low, high) if high > low else (array.min(), array.max())
    return ((array - low) / (high - low)).astype(np.float32)


def find_matter(array: np.ndarray) -> np.ndarray:
    """The voxels that are not background, or all of them if the scan shows no background."""
    background, noise = _background(array)
    if background > _BRIGHTEST_BACKGROUND:
        return np.ones(array.shape, bool)
    return np.abs(array - background) > max(_MATTER, _NOISE_SIGMAS * noise)


def _background(array: np.ndarray) -> tuple[float, float]:
    """Returns the background's intensity, and the standard deviation of its noise."""
    faces = _faces(array)
    level = float(np.median(faces))
    return level, 1.4826 * float(np.median(np.abs(faces - level)))


def _faces(array: np.ndarray) -> np.ndarray:
    return np.concatenate([np.take(array, [0, -1], axis).ravel() for axis in range(3)])


def _reached_from_faces(mask: np.ndarray) -> np.ndarray:
    """Returns the voxels of `mask` that a straight, unbroken run along an axis joins to a face."""
    reached = np.zeros(mask.shape, bool)
    for axis in range(3):
        reached |= np.logical_and.accumulate(mask, axis)
        reached |= np.flip(np.logical_and.accumulate(np.flip(mask, axis), axis), axis)
    return reached


def _grown(mask: np.ndarray) -> np.ndarray:
    grown = mask.copy()
    for axis in range(3):
        view = np.moveaxis(grown, axis, 0)
        view[1:] |= view[:-1].copy()
        view[:-1] |= view[1:].copy()
    return grown
