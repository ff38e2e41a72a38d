import numpy as np

from keras_landmarks.layers import VoteHead
from tests.backends import to_numpy
from tests.layer_check import check_layer


def test_shared_check(rng, tmp_path):
    cases = [(rng.normal(size=(2, *grid, 4)).astype("f"),) for grid in [(3, 4, 5), (6, 2, 3)]]
    check_layer(lambda: VoteHead(2, radius=3), cases, tmp_path)


def test_landmarks_do_not_compete_for_a_cell():
    head = VoteHead(2, radius=3)
    head.build((1, 4, 5, 3))
    head.probability_bias.assign([9.0, 9.0])
    assert np.min(to_numpy(head(np.zeros((1, 4, 5, 3))))["probabilities"]) > 0.99
