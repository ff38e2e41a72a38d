import keras
import numpy as np
import pytest

from keras_landmarks.metrics import MeanDistance, SuccessRate

TRUE = np.array([[[0, 0, 0], [np.nan] * 3, [1, 1, 1]]])
FOUND = np.array([[[2, 0, 1], [9, 9, 9], [1, 1, 1]]])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (MeanDistance(spacing=(0.5, 0.5, 2.5)), 2.693 / 2),
        (SuccessRate(2.5, spacing=(0.5, 0.5, 2.5)), 0.5),
    ],
)
def test_millimetres_over_labelled_points_only(metric, expected):
    twin = keras.metrics.deserialize(keras.metrics.serialize(metric))
    twin.update_state(TRUE * np.nan, FOUND)
    assert float(twin({"points": TRUE}, {"points": FOUND})) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(3.0, 2.5), ([1, 0], 1.5), ([[1], [3]], 3), ([[0, 1], [0, 3]], 3.5), ([0, 0], 0)],
)
def test_weights_for_each_example_or_each_point(weights, expected):
    found = np.array([[[1, 0], [2, 0]], [[3, 0], [4, 0]]], "float32")
    assert float(MeanDistance()(np.zeros((2, 2, 2)), found, weights)) == pytest.approx(expected)


def test_a_point_of_weight_zero_may_be_anything():
    found = np.array([[[3, 4]], [[np.nan, np.inf]]])
    assert float(MeanDistance()(np.zeros((2, 1, 2)), found, [1, 0])) == 5


def test_points_of_another_shape_are_named():
    with pytest.raises(ValueError, match="differ in shape"):
        MeanDistance()(TRUE, FOUND[:, :1])
