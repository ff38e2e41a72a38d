import numpy as np
import pytest
import tensorflow as tf

from keras_landmarks.layers._pose_head import PoseHead
from keras_landmarks.layers.vote_head import VoteHead
from keras_landmarks.losses._pose_loss import PoseLoss

BOX = [8.0, 8, 32, 32]
POINTS = [[12.0, 14], [26, 24]]
NAN = [np.nan, np.nan]


@pytest.fixture(scope="module")
def run():
    """Labels of one 48 x 64 image -> the loss, and its gradient's size at each cell."""
    head, votes = PoseHead(2, num_classes=2, object_size=24), VoteHead(2, radius=1)
    rng = np.random.default_rng(0)
    coarse, fine = (tf.constant(rng.normal(size=(1, 6 * n, 8 * n, 4)), tf.float32) for n in (1, 2))

    def run(**labels):
        with tf.GradientTape() as tape:
            tape.watch([coarse, fine])
            labels = {key: np.array([values]) for key, values in labels.items()}
            loss = PoseLoss([0.05, 0.1])(labels, {**head(coarse), **votes(fine)})
        gradients = [np.abs(g).sum(-1)[0] for g in tape.gradient(loss, [coarse, fine])]
        assert np.isfinite(loss) and all(np.isfinite(g).all() for g in gradients)
        return float(loss), *gradients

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


def test_wrong_labels_are_named(run):
    with pytest.raises(ValueError, match="2 keypoints"):
        run(boxes=[BOX], keypoints=[POINTS * 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="class is too large"):
        run(boxes=[BOX], keypoints=[POINTS], classes=[2])
