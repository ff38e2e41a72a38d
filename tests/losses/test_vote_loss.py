import keras
import numpy as np
import pytest

from keras_landmarks.layers import VoteHead
from keras_landmarks.losses import VoteLoss
from tests.backends import gradients
from tests.vote_references import perfect_votes


@pytest.mark.parametrize("stride", [1, 4])
def test_perfect_votes_cost_nothing_and_a_miss_costs_its_length(stride):
    points = np.array([[[10.25, 12.5, 8.75], [11, 12.3, 9]]])
    votes = perfect_votes(points[0], (24 // stride, 28 // stride, 20 // stride), 6, stride)
    loss = VoteLoss(radius=6, stride=stride, offset_weight=2)
    assert float(loss(points, votes)) == pytest.approx(0, abs=0.01)
    votes["offsets"][..., :2] += 1.5 / stride
    assert float(loss({"points": points}, votes)) == pytest.approx(2 * 1.5 / 6, abs=0.01)


@pytest.mark.parametrize(("point", "teaches"), [(np.nan, False), (500.0, True)])
def test_unlabelled_and_absent_landmarks_give_finite_loss_and_gradients(point, teaches, rng):
    head, features = VoteHead(1, radius=3), rng.normal(size=(2, 5, 6, 7, 4))

    def loss():
        return VoteLoss(radius=3)(np.full((2, 1, 3), point), head(features))

    assert np.isfinite(float(loss()))
    found = gradients(loss, weights=head.trainable_weights)
    assert all(np.isfinite(gradient).all() for gradient in found)
    assert any(np.any(gradient) for gradient in found) == teaches


def test_a_plain_keras_model_gets_the_same_loss(rng):
    images = keras.Input((8, 9, 3))
    model = keras.Model(images, VoteHead(2, radius=3)(images))
    loss = keras.losses.deserialize(keras.losses.serialize(VoteLoss(radius=3)))
    model.compile("sgd", loss)
    batch, points = rng.normal(size=(4, 8, 9, 3)), rng.uniform(0, 8, (4, 2, 2))
    expected = float(loss(points, model(batch)))
    history = model.fit(batch, {"probabilities": points, "offsets": points}, verbose=0).history
    assert history["loss"][0] == pytest.approx(expected, rel=1e-4)


def test_a_wrong_number_of_landmarks_is_named():
    with pytest.raises(ValueError, match="Labels of 3 landmarks"):
        VoteLoss(radius=3)(np.zeros((1, 3, 2)), perfect_votes([(1, 2)], (5, 6), 3))


def test_votes_keyed_like_the_labels_train_under_fit(rng):
    images = keras.Input((8, 9, 3))
    model = keras.Model(images, {"points": VoteHead(2, radius=3)(images)})
    model.compile("sgd", {"points": VoteLoss(radius=3)})
    batch, labels = rng.normal(size=(4, 8, 9, 3)), {"points": rng.uniform(0, 8, (4, 2, 2))}
    expected = float(VoteLoss(radius=3)(labels, model(batch)["points"]))
    assert model.fit(batch, labels, verbose=0).history["loss"] == pytest.approx([expected], 1e-4)
