import numpy as np
import pytest

from keras_landmarks._geometry.affines import best_fit, compose, index_to_mm
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.alignment import fit_alignment, fit_alignment_robustly
from keras_landmarks._ops.draws import Draws
from tests.backends import to_numpy

GUESS = floats(np.eye(3)[None])


def batch(array):
    return floats(np.asarray(array)[None])


def any_rotation(seed):
    return to_numpy(Draws(seed).rotation(1, 180))[0]


@pytest.mark.parametrize("kind", ["general", "planar", "half turn", "mirrored"])
def test_fit_matches_the_singular_value_solution(kind, rng):
    shape = rng.normal(size=(9, 3)) * (5, 3, 0 if kind == "planar" else 0.7)
    rotation = np.diag([1, -1, -1]) if kind == "half turn" else any_rotation(1)
    points = index_to_mm(
        shape * (1, 1, -1 if kind == "mirrored" else 1), compose(rotation * 1.2, (4, 5, 6))
    )
    alignment = fit_alignment(floats(shape), batch(points), batch([1] * 9), GUESS, 1e-6)
    np.testing.assert_allclose(
        to_numpy(alignment)[0], best_fit(shape, points, scale=True), atol=1e-3
    )


def test_one_point_leaves_the_guess():
    alignment = fit_alignment(batch([0, 0, 0]), batch([[1, 2, 3]]), batch([1]), GUESS, 0.01)
    np.testing.assert_allclose(to_numpy(alignment)[0], compose(np.eye(3), (1, 2, 3)), atol=1e-4)


def test_outliers_are_ignored_and_marked(rng):
    shape = rng.normal(0, 5, (20, 3))
    true = compose(any_rotation(2), (1, 2, 3))
    points = index_to_mm(shape, true)
    points[:6] += rng.normal(0, 12, (6, 3))
    alignment, agreement = fit_alignment_robustly(
        floats(shape), batch(points), batch([1] * 20), GUESS, 2.0
    )
    np.testing.assert_allclose(to_numpy(alignment)[0], true, atol=0.05)
    agreement = to_numpy(agreement)
    assert np.max(agreement[0, :6]) < 0.1 < 0.9 < np.min(agreement[0, 6:])
