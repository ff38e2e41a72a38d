from functools import partial

import keras
import numpy as np
import pytest

from keras_landmarks.layers._pose_head import PoseHead
from keras_landmarks.layers.vote_head import VoteHead
from keras_landmarks.losses._pose_loss import PoseLoss
from tests.backends import BACKEND, gradients, to_numpy

BOX = [8.0, 8, 32, 32]
POINTS = [[12.0, 14], [26, 24]]
NAN = [np.nan, np.nan]
COARSE, FINE = (
    np.random.default_rng(n).normal(size=(2, 6 * n, 8 * n, 4)).astype("f") for n in (1, 2)
)


@pytest.fixture(scope="module")
def loss_of():
    """Labels of 48 x 64 images, the features that the two heads read, and weights -> the loss."""
    keras.utils.set_random_seed(0)
    head, votes = PoseHead(2, num_classes=2, object_size=24), VoteHead(2, radius=1)
    head(COARSE), votes(FINE)

    def loss_of(labels, coarse, fine, weights=None):
        return PoseLoss([0.05, 0.1])(labels, {**head(coarse), **votes(fine)}, weights)

    return loss_of


@pytest.fixture(scope="module")
def run(loss_of):
    """Labels of one image -> the loss, and its gradient's size at each cell."""
    if BACKEND == "jax":
        import jax

        loss_of = jax.jit(loss_of)

    def run(**labels):
        labels = {key: np.array([values]) for key, values in labels.items()}
        loss = float(to_numpy(loss_of(labels, COARSE[:1], FINE[:1])))
        found = gradients(lambda *features: loss_of(labels, *features), COARSE[:1], FINE[:1])
        assert np.isfinite(loss) and all(np.isfinite(g).all() for g in found)
        return loss, *(np.abs(g).sum(-1)[0] for g in found)

    return run


def test_an_empty_image_teaches_background_everywhere(run):
    loss, coarse, fine = run(boxes=np.zeros((0, 4)), keypoints=np.zeros((0, 2, 2)))
    assert loss > 0 and coarse.all() and fine.all()


def test_padding_changes_nothing(run):
    plain = run(boxes=[BOX], keypoints=[POINTS])[0]
    for box, label in [([0] * 4, 0), ([np.nan] * 4, 0), (BOX, -1)]:
        padded = run(boxes=[BOX, box], keypoints=[POINTS, POINTS], classes=[0, label])[0]
        assert padded == pytest.approx(plain)


def test_nan_and_visibility_zero_both_mean_unlabelled(run):
    with_nan = run(boxes=[BOX], keypoints=[[POINTS[0], NAN]])[0]
    for hidden in ([0, 0, 0], [20, 20, 0]):
        assert run(boxes=[BOX], keypoints=[[[*POINTS[0], 2], hidden]])[0] == pytest.approx(with_nan)
    assert run(boxes=[BOX], keypoints=[POINTS])[0] != pytest.approx(with_nan)


@pytest.mark.parametrize(
    "labels", [{"keypoints": [POINTS], "crowd": [True]}, {"keypoints": [[NAN] * 2]}]
)
def test_a_crowd_is_neither_object_nor_background(run, labels):
    _, coarse, fine = run(boxes=[BOX], **labels)
    for gradient, cells in ((coarse, slice(1, 4)), (fine, slice(2, 8))):
        expected = np.ones(gradient.shape, bool)
        expected[cells, cells] = False
        np.testing.assert_array_equal(gradient > 0, expected)


def test_an_image_of_weight_zero_might_as_well_be_absent(loss_of, run):
    labels = {
        "boxes": np.float32([[BOX], [[0, 0, 60, 45]]]),
        "keypoints": np.float32([[POINTS]] * 2),
    }
    _, *expected = run(boxes=[BOX], keypoints=[POINTS])
    weighted = partial(loss_of, labels, weights=np.float32([2, 0]))
    for found, wanted in zip(gradients(weighted, COARSE, FINE), expected, strict=True):
        np.testing.assert_allclose(np.abs(found).sum(-1)[0], 2 * wanted, rtol=1e-3)
        assert not found[1].any()


def test_wrong_labels_are_named(loss_of):
    def run(**labels):
        loss_of({key: np.array([x]) for key, x in labels.items()}, COARSE[:1], FINE[:1])

    with pytest.raises(ValueError, match="2 keypoints"):
        run(boxes=[BOX], keypoints=[POINTS * 2])
    # TensorFlow raises an error of its own.
    with pytest.raises(Exception, match="class is too large"):
        run(boxes=[BOX], keypoints=[POINTS], classes=[2])


def test_a_hidden_keypoint_is_still_placed_but_loses_its_votes_and_its_confidence():
    outputs = {**PoseHead(2, object_size=24)(COARSE[:1]), **VoteHead(2, radius=1)(FINE[:1])}
    names = "probabilities", "logits", "keypoints"

    def slopes(hidden):
        labels = {"boxes": [[BOX]], "keypoints": [[POINTS]], "hidden": [[[hidden, 0]]]}
        labels = {key: np.float32(values) for key, values in labels.items()}

        def loss(*own):
            return PoseLoss([0.05, 0.1])(labels, outputs | dict(zip(names, own, strict=True)))

        votes, logits, points = gradients(loss, *(to_numpy(outputs[name]) for name in names))
        return votes[0, 3, 2, 0], logits[0, :, 1].sum(), points

    seen, hidden = slopes(0), slopes(1)
    assert seen[0] < 0 < hidden[0] and seen[1] < 0 < hidden[1]
    np.testing.assert_allclose(seen[2], hidden[2])
