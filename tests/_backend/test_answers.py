"""JAX and PyTorch give TensorFlow's outputs and gradients. `.ci/run` records those first."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from keras_landmarks import layers, losses
from tests._backend.answers import CASES, STORED_MODELS
from tests.backends import BACKEND
from tests.conftest import skip_unless_required


def test_every_public_layer_and_loss_is_compared():
    files = [zipfile.Path(folder / "model.keras", "config.json") for folder in STORED_MODELS]
    configs = "".join(file.read_text(encoding="utf-8") for file in files)
    assert [x for x in layers.__all__ if f'"keras_landmarks>{x}"' not in configs] == []
    assert set(losses.__all__) <= set(CASES)


@pytest.mark.parametrize("name", [] if BACKEND == "tensorflow" else CASES)
def test_the_answers_are_tensorflows(name):
    if "KERAS_LANDMARKS_ANSWERS" not in os.environ:
        skip_unless_required("KERAS_LANDMARKS_ANSWERS names no folder of recorded answers")
    folder = Path(os.environ["KERAS_LANDMARKS_ANSWERS"])
    inputs, expected = (dict(np.load(folder / f"{name}.{x}.npz")) for x in ("inputs", "answers"))
    found = CASES[name][1](inputs)
    assert found.keys() == expected.keys()
    for key, wanted in expected.items():
        got, wanted = np.asarray(found[key], float), wanted.astype(float)
        assert got.shape == wanted.shape, key
        # Sums in another order differ by a part of the largest term, and not of each result.
        tolerance = 1e-5 + 1e-4 * np.abs(wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, err_msg=key)
