import keras
import numpy as np
import pytest

from keras_landmarks.layers import VoteHead
from keras_landmarks.losses import VoteLoss
from tests.backends import BACKEND, compiled, gradients, to_numpy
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


def loss_of(points, probabilities, offsets, sample_weight=None):
    votes = {"probabilities": probabilities, "offsets": offsets}
    return VoteLoss(radius=3)(points, votes, sample_weight)


@pytest.fixture
def batch(rng):
    arrays = rng.uniform(2, 6, (3, 2, 2)), rng.random((3, 8, 9, 2)), rng.normal(size=(3, 8, 9, 4))
    return [array.astype("float32") for array in arrays]


def test_an_example_of_weight_zero_is_as_good_as_absent(batch):
    points, *votes = batch
    weights, rest = np.float32([1, 0, 1]), [array[::2].copy() for array in batch]
    assert float(loss_of(*batch, weights)) == pytest.approx(float(loss_of(*rest)), rel=1e-5)
    found = gradients(lambda *votes: loss_of(points, *votes, weights), *votes)
    expected = gradients(lambda *votes: loss_of(rest[0], *votes), *rest[1:])
    for gradient, wanted in zip(found, expected, strict=True):
        assert not gradient[1].any()
        np.testing.assert_allclose(gradient[::2], wanted, rtol=1e-4, atol=1e-7)
    assert float(loss_of(*batch, np.zeros(3))) == 0


@pytest.mark.parametrize("weights", [2.0, [2, 2, 2], [[2], [2], [2]]])
def test_weights_scale_the_loss(weights, batch):
    assert float(loss_of(*batch, weights)) == pytest.approx(2 * float(loss_of(*batch)), rel=1e-5)


def test_a_weight_for_each_point_is_refused(batch):
    with pytest.raises(ValueError, match="one sample weight for each example"):
        loss_of(*batch, np.ones((3, 2)))


def test_logits_are_named_but_rounding_errors_and_nan_are_not(batch):
    points, probabilities, offsets = batch
    with pytest.raises(Exception, match="look like logits"):
        loss_of(points, probabilities * 4 - 2, offsets)
    rounded = np.where(probabilities > 0.5, np.float32(1 + 1e-6), np.float32(-1e-6))
    assert np.isfinite(float(loss_of(points, rounded, offsets)))
    assert np.isnan(float(loss_of(points, probabilities * np.nan, offsets)))


@pytest.mark.parametrize("jit_compile", [False] if BACKEND == "torch" else [False, True])
def test_fit_names_logits(jit_compile, batch, rng):
    images = keras.Input((8, 9, 3))
    model = keras.Model(images, keras.layers.Conv2D(2, 1)(images))
    model.compile("sgd", VoteLoss(radius=3), jit_compile=jit_compile)
    with pytest.raises(Exception, match="look like logits"):
        model.fit(rng.normal(size=(3, 8, 9, 3)), batch[0], verbose=0)


def test_the_compiled_loss_is_the_same(batch):
    assert to_numpy(compiled(loss_of)(*batch)) == pytest.approx(float(loss_of(*batch)), rel=1e-5)


def test_ragged_lists_are_told_how_to_pad(batch):
    with pytest.raises(ValueError, match=r"ragged.*pad them .* with NaN"):
        loss_of([np.ones((2, 2)), np.ones((1, 2)), np.ones((2, 2))], *batch[1:])


@pytest.mark.tensorflow
def test_a_ragged_tensor_is_told_how_to_pad_and_then_works(batch):
    import tensorflow as tf

    ragged = tf.RaggedTensor.from_tensor(batch[0], lengths=[2, 1, 2])
    with pytest.raises(ValueError, match="to_tensor"):
        loss_of({"points": ragged}, *batch[1:])
    batch[0][1, 1] = np.nan
    assert loss_of(ragged.to_tensor(float("nan")), *batch[1:]) == loss_of(*batch)
