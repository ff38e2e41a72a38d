"""Builds a `ScanLandmarker` and its training crops from a recipe."""

from collections.abc import Callable

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._ops.scans import working_volumes
from keras_landmarks._progress import track
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.landmarks.derive import as_volume, derive
from keras_landmarks._tasks.landmarks.examples import LabelledScan
from keras_landmarks._tasks.landmarks.locating import model_inputs, onto_surface
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._tasks.landmarks.training import (
    THRESHOLDS,
    Batches,
    Validator,
    batches_of,
    make_stages,
    note_if_none_held_back,
    two_stage_plan,
)
from keras_landmarks._tasks.landmarks.unoriented import kinds_among, to_remember
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.search_crops import PreparedScans
from keras_landmarks.models import ScanLandmarker

#: A landmark belongs on the surface if most labels are within this many fine voxels of it.
ON_SURFACE, MOST = 0.5, 0.75


def plan_training(
    recipe: LandmarksRecipe, split: Split[LabelledScan], start: keras.Model | None
) -> TrainingPlan:
    if start is not None and not isinstance(start, ScanLandmarker):
        raise InputError(f"{recipe.training.start} is not a model of landmarks in scans.")
    # The examples' settings include an orientation that was inherited from `start`.
    first = split.trained[0]
    is_mesh = SCAN_KINDS.of(first.source).gives == "mesh"
    note_if_none_held_back(split, "meshes" if is_mesh else "scans")
    recipe = recipe.updated(data=first.data)
    recipe, anatomy = derive(recipe, first.names, split.trained, start and start.anatomy)
    sources = [] if is_mesh else [case.source for case in split.trained + split.held_back]
    metadata = to_remember(kinds_among(sources, recipe.data), recipe.data.orientation)
    tables = {name: getattr(recipe, name) for name in THRESHOLDS}
    radii = {name: table.radius_mm / table.spacing_mm for name, table in tables.items()}
    coarse, fine = make_stages(recipe, first.names, radii, (None, None, None, 1), start)
    batches = _prepare(recipe, anatomy, split.trained, metadata)

    def locate(search: Callable[[Arrays], Arrays], case: LabelledScan) -> Arrays:
        outputs = search(model_inputs(case.read(anatomy.fine_spacing_mm)))
        points = onto_surface(outputs["points_mm"], case.source, case.data, metadata)
        return outputs | {"points": points}

    model = ScanLandmarker(coarse, fine, anatomy, metadata=metadata)
    return two_stage_plan(recipe, Validator(model, split.sample, locate), batches)


def _prepare(
    recipe: LandmarksRecipe,
    anatomy: Anatomy,
    cases: list[LabelledScan],
    metadata: LandmarksMetadata,
) -> Batches:
    """Reads each scan once, into a cache on disk. Meshes add "on_surface" to `metadata`."""
    prepared, gaps = PreparedScans(anatomy), []
    for case in track(cases, "Preparing scans"):
        volumes = working_volumes(
            as_volume(case.read(anatomy.fine_spacing_mm)),
            anatomy.coarse_spacing_mm,
            anatomy.fine_spacing_mm,
            anatomy.background_quantile,
        )
        prepared.add(volumes, case.points)
        if surface := SCAN_KINDS.of(case.source).surface(case.source, case.data):
            gaps.append(np.linalg.norm(surface.nearest(case.points) - case.points, axis=1))
    if gaps:
        is_on = np.nanquantile(gaps, MOST, axis=0) <= ON_SURFACE * anatomy.fine_spacing_mm
        metadata["on_surface"] = is_on.tolist()
    return batches_of(prepared, recipe)
