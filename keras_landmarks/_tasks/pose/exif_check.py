"""Whether labels were drawn on the upright image, or on its pixels as they are stored.

Some labelling tools ignore the EXIF orientation. Image sizes do not reveal that for a 180 degree
rotation, a mirror or YOLO's normalised coordinates, but the pixels do: correct keypoints stand out
from their surroundings, and in the same way on every object.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_landmarks.io.images.raster import UPRIGHT, ExifOrientation
from keras_landmarks.io.images.read import exif_orientation, read_rgb
from keras_landmarks.io.poses.labels import PoseImage, Remarks

REMEDY = "If the labels were drawn on the stored pixels, remove the image's EXIF orientation tag."
# Up to this many images without an EXIF orientation show what correct keypoints look like.
MAX_REFERENCES = 30
# Images are shrunk to this object size. REACHES are the radii of the windows around a keypoint.
OBJECT_SIDE, REACHES = 16, (1, 3, 8, 24)
MAX_SIDE = 1024
# The stored or the upright image must fit this many times better than the other.
CLEARLY = 2.0
# If the labels fit the upright images overall, a share of misfits below CHANCE is ignored,
# except for those that lie FAR median absolute deviations from the rest.
CHANCE, FAR = 0.2, 6


def orientation_warnings(images: Sequence[PoseImage]) -> list[str]:
    """`images` must be readable."""
    labelled = [
        image for image in images if np.isfinite(image.keypoints).any() and not image.decode
    ]
    orientations = [(image, exif_orientation(image.path)) for image in labelled]
    tagged = [(image, orientation) for image, orientation in orientations if orientation != UPRIGHT]
    if not tagged:
        return []
    plain = [image for image, orientation in orientations if orientation == UPRIGHT]
    # Axes: image, upright or stored, feature.
    contrasts = np.array([_contrasts_both_ways(*item) for item in tagged])
    if plain:
        some = plain[:: len(plain) // MAX_REFERENCES + 1]
        reference = np.mean([_contrasts_both_ways(image, UPRIGHT)[0] for image in some], axis=0)
    else:
        reference = max(contrasts.mean(axis=0), key=lambda mean: float(mean @ mean))
    upright, stored = (contrasts @ reference / (reference @ reference + 1e-9)).T
    misfits = (stored > CLEARLY * upright) & (stored > 1 / CLEARLY)
    all_well = upright.mean() > CLEARLY * max(stored.mean(), 0) and misfits.mean() < CHANCE
    if all_well:
        gains = stored - upright - np.median(stored - upright)
        misfits &= gains > FAR * np.median(np.abs(gains))

    remarks = Remarks()
    clear_fits = upright > CLEARLY * stored
    for (image, orientation), misfit, fits in zip(tagged, misfits, clear_fits, strict=True):
        if misfit:
            verdict = "its labels fit the stored pixels, not the upright image that is used"
        elif not (all_well or fits or orientation[0]):
            verdict = "its pixels do not show that the labels are of the upright image"
        else:
            continue
        remarks.add(f"is {_in_words(orientation)} by its EXIF tag, but {verdict}", image.path.name)
    return [f"{warning} {REMEDY}" for warning in remarks.warnings()]


def _in_words(orientation: ExifOrientation) -> str:
    swap, row_step, column_step = orientation
    if (row_step == column_step) == swap:
        return "mirrored"
    return f"turned by {90 if swap else 180} degrees"


def _contrasts_both_ways(image: PoseImage, orientation: ExifOrientation) -> list[np.ndarray]:
    """Measures how the keypoints stand out in the upright image, and in the stored one."""
    picture = Image.fromarray(read_rgb(image.path))
    fractions = image.keypoints / picture.size
    scale = min(OBJECT_SIDE / np.sqrt(np.median(image.areas)), MAX_SIDE / max(picture.size), 1)
    size = (max(round(picture.width * scale), 2), max(round(picture.height * scale), 2))
    upright = np.asarray(picture.resize(size, Image.Resampling.BOX), float)
    swap, row_step, column_step = orientation
    stored = upright[::row_step, ::column_step]
    stored = stored.swapaxes(0, 1) if swap else stored
    return [_contrasts(pixels, fractions) for pixels in (upright, stored)]


def _contrasts(pixels: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Differences in colour and edge strength between nested windows, averaged over the objects."""
    edges = np.linalg.norm(np.gradient(pixels, axis=(0, 1)), axis=0).mean(axis=-1, keepdims=True)
    planes = np.dstack([pixels / (pixels.std() + 1), edges / (edges.std() + 1)])
    sums = np.pad(planes.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0), (0, 0)])
    size = np.array(pixels.shape[1::-1])
    centres = np.clip(np.nan_to_num(fractions) * size, 0, size - 1).astype(int)
    means = []
    for reach in REACHES:
        low, high = np.maximum(centres - reach, 0), np.minimum(centres + reach + 1, size)
        (left, top), (right, bottom) = np.moveaxis(low, -1, 0), np.moveaxis(high, -1, 0)
        total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        means.append(total / (high - low).prod(axis=-1, keepdims=True))
    labelled = np.isfinite(fractions[..., :1])
    contrasts = (np.diff(means, axis=0) * labelled).sum(axis=1)
    return (contrasts / np.maximum(labelled.sum(axis=0), 1)).ravel()
