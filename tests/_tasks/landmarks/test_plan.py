"""What the training loop needs of the plan for scans."""

from unittest.mock import Mock

import numpy as np
import tensorflow as tf

from keras_landmarks._tasks.landmarks import scan_training, training
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks.data import make_phantom
from keras_landmarks.io import write_landmarks, write_scan
from tests.tasks import LANDMARKS, split_of


def test_a_time_limit_can_cut_the_scans_that_are_scored(tmp_path, monkeypatch):
    scan, landmarks = make_phantom(0, spacing=2)
    for number in range(6):
        write_scan(tmp_path / f"{number}.nii", scan)
        write_landmarks(tmp_path / f"{number}.fcsv", landmarks)
    ones = tf.ones((1, len(landmarks.names)))
    search = Mock(
        return_value={"points_mm": landmarks.points_mm[None], "error_features": ones, "found": ones}
    )
    # Tracing the search would take longer than all the rest.
    traced = Mock(**{"function.return_value.get_concrete_function.return_value": search})
    monkeypatch.setattr(training.tf, "function", traced.function)
    monkeypatch.setattr(scan_training, "_prepare", Mock())
    small = {"widths": [2, 2], "blocks": [0, 0]}
    tables = {"data": {"path": tmp_path}, "training": {"held_back": 0.5}}
    recipe = LandmarksRecipe(task="landmarks", coarse=small, fine=small, **tables)
    planned = LANDMARKS.plan(recipe, split := split_of(LANDMARKS, recipe), None)
    for limit, count in [(None, 3), (2, 2)]:
        split.sample.limit = limit
        search.reset_mock()
        assert np.isclose(planned.validate()["mean_error_mm"], 0, atol=1e-3)
        assert (search.call_count, len(split.sample.chosen())) == (count, count)
