import numpy as np

from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.draws import Draws
from tests.backends import to_numpy


def test_a_seed_repeats_its_numbers_and_no_other_seed_or_call_does():
    def two_calls(seed):
        draws = Draws(seed)
        return [tuple(to_numpy(draws.uniform([4]))) for _ in range(2)]

    assert two_calls(1) == two_calls(1)
    assert len({*two_calls(0), *two_calls(1), *two_calls(2**40)}) == 6


def test_only_labelled_points_are_chosen_unless_there_are_none():
    points = np.zeros((4, 3))
    points[[0, 2], 1] = np.nan
    assert set(to_numpy(Draws(0).labelled_point(99, floats(points)))) == {1, 3}
    assert set(to_numpy(Draws(0).labelled_point(99, floats(points * np.nan)))) == {0, 1, 2, 3}
