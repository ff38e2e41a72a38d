import numpy as np
import pytest

from keras_landmarks._tasks.pixels.instances.matching import match, mean_scores
from tests.drawn_objects import touching_objects


def test_a_small_case():
    truth = np.array([[1, 1, 1, 1, 0, 7, 7, 0, 3, 3, 3, 0, 0]])
    found = np.array([[2, 2, 2, 0, 0, 0, 0, 0, 1, 0, 0, 4, 4]])
    own = match(found, truth)
    assert (own.found, own.labelled, own.pairs.tolist()) == (3, 3, [[2, 1]])
    assert (own.score(), own.score(0.8), own.dice) == (1 / 5, 0, 8 / 15)
    scores = mean_scores([own, match(0 * found, 0 * truth), match(found.clip(0, 1), truth)])
    assert scores["object_score"] == pytest.approx((1 / 5 + 1 + 0) / 3)
    assert scores["count_error"] == pytest.approx(2 / 9)
    assert (scores["precision"], scores["recall"]) == (1 / 4, 1 / 6)


def test_an_object_that_is_cut_in_halves_is_matched_once():
    assert match(np.array([[1, 1, 2, 2]]), np.ones((1, 4), int)).score() == 1 / 2


def test_what_lies_on_unlabelled_pixels_is_neither_right_nor_wrong():
    own = match(np.array([[1, 1, 1, 2, 2, 2, 0]]), np.array([[5, 5, -1, -1, -1, 0, 0]]))
    assert (own.found, own.labelled, own.ious.tolist()) == (1, 1, [1])


def test_it_agrees_with_all_pairs_of_objects(rng):
    truth = touching_objects((60, 70), 30, (3, 6), rng)[0]
    found = np.roll(truth, (1, 2), (0, 1))
    ious = [
        np.sum((found == a) & (truth == b)) / np.sum((found == a) | (truth == b))
        for a in range(1, found.max() + 1)
        for b in range(1, truth.max() + 1)
    ]
    wanted = sorted(iou for iou in ious if iou >= 0.5)
    assert 0 < len(wanted) < truth.max()
    np.testing.assert_allclose(sorted(match(found, truth).ious), wanted)
