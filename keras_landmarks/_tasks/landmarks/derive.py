"""Derives the recipe values that the user left out from the scans and their points."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm, mm_to_index, voxel_spacing
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._ops.scans import Volume, without_extremes
from keras_landmarks._tasks.inputs.scans import open_source
from keras_landmarks._tasks.landmarks.examples import LabelledScan
from keras_landmarks._tasks.landmarks.mean_shape import (
    aligned_shapes,
    mean_shape,
    mirror_pairs,
    partner_indices,
    settles_rotation,
    shape_modes,
)
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe, rounded
from keras_landmarks.io import Scan

# The specimen spans about this many voxels in each stage, if the scans' resolution allows it.
FINE_VOXELS_ACROSS = 160
COARSE_VOXELS_ACROSS = 30
FINE_CROP = 24
RADIUS_IN_VOXELS = {"coarse": 6, "fine": 7}
# With this many landmarks, a wrong alignment cannot fit the mean shape by chance.
# With fewer, the networks have to learn to reject it.
MANY_LANDMARKS = 30
SCANS_SAMPLED = 3
# The background quantile that is used when the landmarks lie in dark regions.
DARKEST = 0.01


def derive(
    recipe: LandmarksRecipe, names: list[str], cases: list[LabelledScan], known: Anatomy | None
) -> tuple[LandmarksRecipe, Anatomy]:
    """Returns the completed recipe and the anatomy. `known` is that of a model to fine-tune."""
    recipe.refuse_keys_of("photographs")
    if recipe.specimen.pose == "axis":
        raise InputError('For scans, specimen.pose is "aligned", "any" or "as_scanned".')
    points = np.array([case.points for case in cases])
    headers = [open_source(case.source, case.data) for case in cases]
    spacings = np.array([voxel_spacing(header.affine) for header in headers])
    sides = np.array([header.shape for header in headers]) * spacings
    finest, typical = np.median(spacings.min(1)), np.median(spacings.prod(1)) ** (1 / 3)

    alignment = recipe.specimen.pose or ("aligned" if settles_rotation(points, typical) else "any")
    shape, spread = mean_shape(points, rotate=alignment != "as_scanned")
    if known and list(known.names) == names and alignment == known.pose == "aligned":
        onto_known = best_fit(shape, known.shape, scale=True)
        scale = voxel_spacing(onto_known)[0]
        shape = index_to_mm(shape, onto_known) / scale
        # Fine-tuning keeps the networks' crop sizes, and their voxel size relative to the specimen.
        coarse = recipe.coarse.filled(
            spacing_mm=rounded(known.coarse_spacing_mm / scale), crop_size=known.coarse_size
        )
        fine = recipe.fine.filled(
            spacing_mm=rounded(known.fine_spacing_mm / scale), crop_size=known.fine_size
        )
        recipe = recipe.updated(coarse=coarse, fine=fine)
    # Landmarks may cluster in one part of the specimen, so the field of view counts too.
    extent = max(
        2 * np.linalg.norm(shape, axis=1).max() * 0.9, 0.75 * np.median(sides.prod(1)) ** (1 / 3)
    )

    fine_mm = recipe.fine.spacing_mm or rounded(
        max(extent / FINE_VOXELS_ACROSS, finest, 0.7 * typical)
    )
    coarse_mm = recipe.coarse.spacing_mm or rounded(max(extent / COARSE_VOXELS_ACROSS, fine_mm))
    tolerance_mm = max(spread, 0.015 * extent)
    mirror = mirror_pairs(shape, names, tolerance_mm) if alignment == "aligned" else []
    tables = {
        "training": recipe.training.filled(
            batch_size=int(np.clip(len(names) // 2, 4, 12)), coarse_batch_size=2
        ),
        "specimen": recipe.specimen.filled(
            pose=alignment,
            mirror=mirror,
            background_quantile=_background_quantile(cases, coarse_mm),
        ),
        "coarse": recipe.coarse.filled(
            spacing_mm=coarse_mm,
            radius_mm=rounded(RADIUS_IN_VOXELS["coarse"] * coarse_mm),
            crop_size=24 if extent / coarse_mm < 26 else 32,
            widths=[16, 40, 80],
            blocks=[0, 1, 1],
        ),
        "fine": recipe.fine.filled(
            spacing_mm=fine_mm,
            radius_mm=rounded(RADIUS_IN_VOXELS["fine"] * fine_mm),
            crop_size=FINE_CROP,
            widths=[24, 48, 80],
            blocks=[0, 1, 1],
        ),
        "augmentation": recipe.augmentation.filled(
            rotation=20.0,
            shear=rounded(np.clip(3 * spread / extent, 0.03, 0.08)),
            thick_slices=0.3 if np.median(spacings.max(1)) < 2 * fine_mm else 0.1,
            coarse_decoys=0.06 if len(names) >= MANY_LANDMARKS else 0.15,
            fine_decoys=0.0 if len(names) >= MANY_LANDMARKS else 0.15,
        ),
    }
    resolved: Any = recipe.updated(**tables)
    return resolved, Anatomy(
        names=names,
        mean_shape=shape.round(5).tolist(),
        shape_spread_mm=max(spread, fine_mm),
        coarse_spacing_mm=coarse_mm,
        fine_spacing_mm=fine_mm,
        coarse_size=resolved.coarse.crop_size,
        fine_size=resolved.fine.crop_size,
        mirror=partner_indices(resolved.specimen.mirror, names),
        background_quantile=resolved.specimen.background_quantile,
        pose=alignment,
        shape_modes=shape_modes(aligned_shapes(points, shape)) if alignment == "aligned" else [],
    )


def as_volume(scan: Scan) -> Volume:
    return Volume(*(tf.constant(x.astype(np.float32)) for x in (scan.array, scan.affine)))


def _background_quantile(cases: list[LabelledScan], coarse_mm: float) -> float:
    """Takes the darkest quarter of a scan for background, unless the landmarks lie in the dark."""
    ranks = []
    for case in cases[:SCANS_SAMPLED]:
        scan = case.read(coarse_mm)
        values = without_extremes(as_volume(scan), coarse_mm, DARKEST)[0].values.numpy()
        indices = mm_to_index(case.points[case.placed], scan.affine)
        indices = np.clip(indices.round().astype(int), 0, np.array(values.shape) - 1)
        ordered = np.sort(values, axis=None)
        ranks += list(np.searchsorted(ordered, values[tuple(indices.T)], "right") / ordered.size)
    return DARKEST if ranks and np.median(ranks) < 0.3 else 0.25
