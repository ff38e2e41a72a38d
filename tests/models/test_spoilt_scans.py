"""A model that the first release trained and stored, on padded and on empty scans."""

from pathlib import Path

import keras
import numpy as np
import pytest

from keras_landmarks.models import _scan_search
from tests.spoilt_scans import AIR, batch_of, filled, hounsfield_phantom, predictor_of

STORED = Path(__file__).parents[1] / "frozen" / "format_1" / "runs" / "landmarks" / "run"
PLAIN = hounsfield_phantom()


@pytest.fixture(scope="module")
def find():
    """It trusts every vote, and so stands for a model that never learnt what nothing looks like."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_scan_search, "MIN_SCORE", 0.0)
        patch.setattr(_scan_search, "MIN_SPECIMEN_SCORE", 0.0)
        predict = predictor_of(keras.saving.load_model(STORED / "model.keras"))
        yield lambda array: predict(batch_of(PLAIN._replace(array=array)))


@pytest.mark.parametrize(
    ("name", "value"), [("round", -3024), ("rim", 32767), ("ragged", -2000), ("rim", -32768)]
)
def test_padding_gives_the_points_that_air_gives(find, name, value):
    roomy = np.pad(PLAIN.array, 4, constant_values=AIR)
    found, expected = (find(filled(roomy, name, x)) for x in (value, AIR))
    assert found["found"].all()
    np.testing.assert_allclose(
        found["points_mm"], expected["points_mm"], atol=1.0
    )  # of 1.5 mm voxels


def test_no_model_finds_a_point_in_a_flat_or_noisy_scan(find, rng):
    shape = PLAIN.array.shape
    for array in (np.zeros(shape), np.full(shape, AIR), rng.normal(size=shape), rng.random(shape)):
        assert not find(array)["found"].any()
