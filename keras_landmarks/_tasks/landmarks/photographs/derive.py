"""Derives the recipe values that the user left out from the photographs and their points."""

from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm, mm_to_index, voxel_spacing
from keras_landmarks._geometry.anatomy import SEARCHED_SIZE_STEP, ImageAnatomy
from keras_landmarks._tasks.landmarks.mean_shape import (
    aligned_shapes,
    mean_shape,
    mirror_pairs,
    partner_indices,
    shape_modes,
    usual_residual,
)
from keras_landmarks._tasks.landmarks.photographs.examples import LabelledPhotograph
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe, rounded

COARSE = {"across": 64, "crop_size": 80, "radius": 10.0}
COARSE_NETWORK = {"widths": [16, 32, 64, 96], "blocks": [0, 1, 1, 1]}
FINE = {"crop_size": 40, "radius": 8.0, "widths": [24, 48, 64], "blocks": [0, 1, 1]}
#: A fine pixel is this share of a label's usual distance from where the others place it.
FINE_PIXEL_SHARE = 0.55
#: The limits of the number of fine pixels across the specimen.
FINE_ACROSS = (128, 1024)
#: Landmarks may cluster, so a specimen is taken to span at least this share of its photograph.
LEAST_FRAME_SHARE, LONE_FRAME_SHARE = 0.2, 0.6
#: The search also covers specimens this much smaller in their frame than the usual one.
SMALLEST_SEARCHED = 2.5
MOST_SEARCHED_SIZES = 5


def derive(
    recipe: LandmarksRecipe, cases: list[LabelledPhotograph], known: ImageAnatomy | None
) -> tuple[LandmarksRecipe, ImageAnatomy]:
    """Returns the completed recipe and the anatomy. `known` is that of a model to fine-tune."""
    recipe.refuse_keys_of("scans")
    names = cases[0].names
    points = np.array([mm_to_index(case.points, case.affine) for case in cases])
    frames = np.sqrt([np.prod(case.size) for case in cases])
    pose = recipe.specimen.pose or _pose(points)
    if pose == "as_scanned":
        raise InputError('For photographs, specimen.pose is "aligned", "axis" or "any".')
    shape, spread = mean_shape(points, rotate=len(names) > 1)
    is_known = known is not None and list(known.names) == names and known.pose == pose
    shape = _in_usual_pose(shape, known.shape[None] if known and is_known else points)
    if known:
        # Fine-tuning keeps the networks' crop sizes, and their view of the specimen.
        recipe = recipe.updated(
            coarse=recipe.coarse.filled(crop_size=known.coarse_size),
            fine=recipe.fine.filled(crop_size=known.fine_size),
        )

    scales = np.array([_scale(shape, own) for own in points])
    usable = np.isfinite(scales) & (pose != "any")
    scales = scales if usable.any() else frames / np.median(frames)
    usable |= not usable.any()
    frames, scales = frames[usable] / scales[usable], scales[usable]
    least_share = LONE_FRAME_SHARE if pose == "any" else LEAST_FRAME_SHARE
    extent = max(2 * np.linalg.norm(shape, axis=1).max(), least_share * np.median(frames))

    coarse: Any = recipe.coarse.filled(**COARSE, **COARSE_NETWORK)
    pixel = extent / coarse.across
    aligned = aligned_shapes(points, shape)
    # There is nothing to gain from pixels that are finer than the photographs' own.
    finest = max(FINE_PIXEL_SHARE * usual_residual(aligned), 1 / np.median(scales))
    across = max(round(np.clip(extent / finest, *FINE_ACROSS)), coarse.across)
    if known and is_known:
        across = round(coarse.across / known.fine_spacing)
    fine: Any = recipe.fine.filled(across=across, **FINE)
    mirror = mirror_pairs(shape, names, max(spread, 0.015 * extent)) if pose == "aligned" else []
    resolved: Any = recipe.updated(
        training=recipe.training.filled(batch_size=24, coarse_batch_size=6),
        specimen=recipe.specimen.filled(pose=pose, mirror=mirror),
        coarse=coarse,
        fine=fine,
        augmentation=recipe.augmentation.filled(
            rotation=12.0,
            shear=rounded(np.clip(2 * spread / extent, 0.02, 0.06)),
            coarse_decoys=0.15,
            fine_decoys=0.03,
        ),
    )
    return resolved, ImageAnatomy(
        names=names,
        mean_shape=(shape / pixel).round(5).tolist(),
        shape_spread=rounded(spread / pixel),
        frame_sizes=_searched_sizes(frames / pixel),
        fine_spacing=coarse.across / fine.across,
        coarse_size=coarse.crop_size,
        fine_size=fine.crop_size,
        mirror=partner_indices(resolved.specimen.mirror, names),
        pose=pose,
        shape_modes=shape_modes(aligned / pixel),
    )


def _pose(points: np.ndarray) -> str:
    """Which of a specimen's direction and side its landmarks are spread widely enough to tell."""
    shape, spread = mean_shape(points, rotate=points.shape[1] > 1)
    along, across = np.append(np.linalg.svd(shape, compute_uv=False), 0)[:2]
    noise = max(spread, 1.0)
    return "aligned" if across > 5 * noise else "axis" if along > 10 * noise else "any"


def _scale(shape: np.ndarray, points: np.ndarray) -> float:
    """The specimen's size relative to the mean shape's, or NaN if its labels do not tell it."""
    if np.isfinite(points).all(1).sum() < 2 or not np.nanstd(points, axis=0).any():
        return np.nan
    return float(voxel_spacing(best_fit(shape, points, scale=True, mirror=True))[0])


def _in_usual_pose(shape: np.ndarray, specimens: np.ndarray) -> np.ndarray:
    """Turns and mirrors the mean shape to lie as most of the specimens do."""
    labelled = [points for points in specimens if np.isfinite(points).all(1).sum() > 1]
    if not labelled:
        return shape
    poses = np.array([best_fit(shape, points, mirror=True)[:2, :2] for points in labelled])
    is_mirrored = np.linalg.det(poses) < 0
    poses = poses[is_mirrored == (is_mirrored.mean() > 0.5)]
    # A mean of opposite poses would be arbitrary, so only those near the commonest one count.
    is_near = np.einsum("aij,bij->ab", poses, poses) > 1.5
    usual = shape @ poses[is_near[is_near.sum(1).argmax()]].mean(0).T
    return index_to_mm(shape, best_fit(shape, usual, mirror=True))


def _searched_sizes(frames: np.ndarray) -> list[float]:
    """The usual frame size, and steps from it that cover the data and smaller specimens."""
    usual = np.median(frames)
    lowest, highest = np.quantile(frames / usual, [0.02, 0.98])
    ends = np.log([lowest, max(highest, SMALLEST_SEARCHED)]) / np.log(SEARCHED_SIZE_STEP)
    steps = sorted(range(round(ends[0]), round(ends[1]) + 1), key=abs)[:MOST_SEARCHED_SIZES]
    return [rounded(usual * SEARCHED_SIZE_STEP**step) for step in steps]
