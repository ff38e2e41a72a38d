"""Derives the recipe values that the user left out from the training labels."""

import math
from collections.abc import Sequence

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.pose.mirroring import mirroring
from keras_landmarks._tasks.pose.numbering import oks_sigmas
from keras_landmarks._tasks.pose.recipe import KeypointSettings, PoseRecipe
from keras_landmarks._tasks.pose.viewpoint import stands_upright
from keras_landmarks.io import PoseImage, Skeleton
from keras_landmarks.io.images.read import image_size
from keras_landmarks.io.poses.projects import PIXEL_CENTRE

# At this size in pixels, a typical object's keypoints are sharp enough and still cheap to learn.
GOOD_OBJECT_SIZE = 72
# Small objects are kept above this size, if the images' resolution allows it.
SMALL_OBJECT_SIZE = 24
MIN_IMAGE_SIZE = 256
# One pass over a larger canvas needs more memory than a laptop has.
MAX_IMAGE_SIZE = 8192
STAGE_WIDTHS, STAGE_BLOCKS = (32, 64, 96, 128, 160), (0, 1, 2, 2, 1)
# The receptive field of the last stage is about this many of its own cells across.
CELLS_IN_VIEW = 7


def derive(recipe: PoseRecipe, skeleton: Skeleton, images: Sequence[PoseImage]) -> PoseRecipe:
    sides = longer_sides(images)
    # Each object's side as a share of its image's longer one.
    shares = np.concatenate(
        [_object_sides(image) / side for image, side in zip(images, sides, strict=True)]
    )
    small, typical, large = np.percentile(shares, [10, 50, 90])
    wanted = max(GOOD_OBJECT_SIZE / typical, SMALL_OBJECT_SIZE / small, MIN_IMAGE_SIZE)
    size = recipe.model.image_size or _capped(_round_up(min(wanted, np.median(sides)), 32), typical)

    stages = math.ceil(math.log2(large * size / CELLS_IN_VIEW / 4)) + 1
    stages = min(max(stages, 3), 4 if recipe.model.pretrained else len(STAGE_WIDTHS))
    widths = recipe.model.widths or list(STAGE_WIDTHS[:stages])
    last_stride = 2 * 2 ** len(widths)
    crop_size = _round_up(min(1.5 * large * size, size), last_stride)
    most = max(len(image.boxes) for image in images)

    keypoints = _keypoints(recipe, skeleton, images)
    rotation = 30.0 if stands_upright(images, keypoints.flip or []) else 180.0

    return recipe.updated(
        data=recipe.data.filled(count=_agreed_count(images)),
        keypoints=keypoints,
        model=recipe.model.filled(
            image_size=size,
            object_size=round(float(typical * size), 1),
            label_offset=rotation == 180 and _are_heatmap_peaks(images),
            widths=widths,
            blocks=[*STAGE_BLOCKS, 1][: len(widths)],
        ),
        suppression=recipe.suppression.filled(max_detections=max(100, 2 * most)),
        augmentation=recipe.augmentation.filled(
            crop_size=max(crop_size, 4 * last_stride), rotation=rotation
        ),
    )


def longer_sides(images: Sequence[PoseImage]) -> np.ndarray:
    return np.array([max(image.size or image_size(image.path)) for image in images])


def _keypoints(
    recipe: PoseRecipe, skeleton: Skeleton, images: Sequence[PoseImage]
) -> KeypointSettings:
    given, count = recipe.keypoints, len(skeleton.keypoint_names)
    sigmas = oks_sigmas(skeleton) if given.sigmas is None else given.sigmas
    if len(sigmas) != count:
        raise InputError(
            f"keypoints.sigmas has {len(sigmas)} entries, "
            f"but {recipe.data.path} has {count} keypoints."
        )
    flip, warning = mirroring(skeleton, images, given.flip)
    if warning:
        note(f"warning: {warning}")
    return KeypointSettings(sigmas=sigmas, flip=flip)


def _agreed_count(images: Sequence[PoseImage]) -> int | None:
    """An arena keeps its animals. Photographs that each show one promise nothing about the next."""
    counts = {len(image.boxes) for image in images} - {0}
    return counts.pop() if len(counts) == 1 and all(image.video for image in images) else None


def _are_heatmap_peaks(images: Sequence[PoseImage]) -> bool:
    """People click between pixels. Whole numbers come from a heatmap, whose stride shifts them."""
    points = np.concatenate([image.keypoints for image in images])
    is_whole = points[np.isfinite(points)] % 1 == PIXEL_CENTRE
    return all(image.video for image in images) and bool(is_whole.all())


def _capped(size: int, typical_share: float) -> int:
    if size > MAX_IMAGE_SIZE:
        note(
            f"warning: to save memory, the images are shrunk to {MAX_IMAGE_SIZE} px, at which a "
            f"typical object is {typical_share * MAX_IMAGE_SIZE:.0f} px. "
            f"--set model.image_size={size} keeps it at {typical_share * size:.0f} px."
        )
    return min(size, MAX_IMAGE_SIZE)


def _object_sides(image: PoseImage) -> np.ndarray:
    boxes = image.boxes[~image.crowd & np.isfinite(image.keypoints).any(axis=(1, 2))]
    return np.sqrt(np.maximum(boxes[:, 2:] - boxes[:, :2], 1).prod(axis=1))


def _round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
