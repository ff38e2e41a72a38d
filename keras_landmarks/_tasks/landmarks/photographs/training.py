"""Builds an `ImageLandmarker` and its training crops from a recipe."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import best_fit, index_to_mm, mm_to_index
from keras_landmarks._progress import track
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Sample, Split
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata
from keras_landmarks._tasks.landmarks.photographs.derive import derive
from keras_landmarks._tasks.landmarks.photographs.examples import LabelledPhotograph
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._tasks.landmarks.training import (
    THRESHOLDS,
    Validator,
    batches_of,
    make_stages,
    note_if_none_held_back,
    two_stage_plan,
)
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.search_crops import PreparedPhotographs
from keras_landmarks.models import ImageLandmarker

#: The sides look alike if the wrong one gets over this share of the right one's votes.
ALIKE, SIDES_TRIED = 0.6, 3
ONLY_USUAL_SIDE = 0.01
NEARLY_ALL = 0.9


def plan_training(
    recipe: LandmarksRecipe, split: Split[LabelledPhotograph], start: keras.Model | None
) -> TrainingPlan:
    if start is not None and not isinstance(start, ImageLandmarker):
        raise InputError(f"{recipe.training.start} is not a model of landmarks in photographs.")
    note_if_none_held_back(split, "photographs")
    first = split.trained[0]
    recipe, anatomy = derive(recipe, split.trained, start and start.anatomy)
    radii: Any = {name: getattr(recipe, name).radius for name in THRESHOLDS}
    coarse, fine = make_stages(recipe, first.names, radii, (None, None, 3), start)
    metadata: LandmarksMetadata = {"exif": first.exif} if first.exif else {}
    prepared = PreparedPhotographs(anatomy)
    for case in track(split.trained, "Preparing photographs"):
        prepared.add(case.read(), mm_to_index(case.points, case.affine))

    def locate(search: Callable[[Arrays], Arrays], case: LabelledPhotograph) -> Arrays:
        outputs = search({"images": case.read()[None]})
        return outputs | {"points": index_to_mm(outputs["points"], case.affine)}

    model = ImageLandmarker(coarse, fine, anatomy, metadata=metadata)
    is_usual = [
        not _is_mirrored(anatomy.shape, x.points, x) for x in split.trained if x.placed.sum() > 2
    ]
    is_one_sided = anatomy.is_handed and sum(is_usual) > NEARLY_ALL * len(is_usual)
    validator = (SideValidator if is_one_sided else Validator)(model, split.sample, locate)
    return two_stage_plan(recipe, validator, batches_of(prepared, recipe))


def _is_mirrored(shape: np.ndarray, points: np.ndarray, case: LabelledPhotograph) -> bool:
    """Whether `points`, in the frame of the case's labels, are a mirror image of the mean shape."""
    return bool(np.linalg.det(best_fit(shape, mm_to_index(points, case.affine), mirror=True)) < 0)


class SideValidator(Validator):
    """For labels that nearly all face one way: can the networks tell the sides apart?

    A symmetric specimen that is labelled on one side looks like its own mirror image. The search
    must then keep to the side of the labels, or it would choose one at random.
    """

    def validate(self) -> dict[str, float]:
        prior = self.model.get_layer("search").mirrored_prior
        cases = Sample(self.sample.chosen(), SIDES_TRIED).chosen()

        def evidence(case: LabelledPhotograph, *, mirrored: bool) -> float:
            prior.assign(1 / ONLY_USUAL_SIDE if mirrored else ONLY_USUAL_SIDE)
            found = self.locate(self.run, case)
            # A side that gets no votes loses whatever its prior, and the scores are the other's.
            has_won = _is_mirrored(self.model.anatomy.shape, found["points"], case) == mirrored
            return float(np.square(found["scores"]).mean()) if has_won else 0.0

        leads = [evidence(x, mirrored=True) - ALIKE * evidence(x, mirrored=False) for x in cases]
        prior.assign(ONLY_USUAL_SIDE if np.median(leads) > 0 else 1.0)
        return super().validate()
