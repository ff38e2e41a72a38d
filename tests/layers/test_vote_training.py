"""Training through the heatmaps and the decoder, compiled or not."""

from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

from keras_landmarks.layers import VoteAggregation2D, VoteDecode, VoteHead, vote_decode
from keras_landmarks.losses import VoteLoss
from tests.backends import BACKEND, gradients, to_numpy
from tests.vote_references import perfect_votes, random_votes, sum_votes


def spots(rng, count):
    """Images of one spot, and heatmaps with a narrower peak at its centre."""
    points = rng.uniform(3, 9, (count, 1, 1, 2))
    squared = np.sum((np.stack(np.indices((12, 12)), -1) - points) ** 2, -1, keepdims=True)
    return np.exp(-squared / 8).astype("f"), np.exp(-squared / 2).astype("f"), points[:, 0]


@pytest.mark.parametrize("cause", ["too low", "all outside"])
def test_only_an_empty_heatmap_has_the_gradient_of_a_zero_threshold(cause, rng):
    probabilities, offsets = random_votes(rng, (5, 6), 2, background=True, density=0.3)
    if cause == "too low":
        probabilities[1, ..., 1] *= 0.4
    else:
        offsets[1, ..., 0] += 100 * (probabilities[1, ..., 1] >= 0.5)
    pull = ops.array(rng.normal(size=(2, 5, 6, 2)), "float32")

    def pulled(threshold, probabilities):
        layer = VoteAggregation2D(threshold=threshold)
        return gradients(lambda *votes: ops.sum(layer(*votes) * pull), probabilities, offsets)

    assert not to_numpy(VoteAggregation2D()(probabilities, offsets))[1, ..., 0].any()
    counted = probabilities >= 0.5
    counted[1, ..., 1] = True
    found, expected = pulled(0.5, probabilities), pulled(0, np.where(counted, probabilities, -1))
    assert found[0][1, ..., 1].any() and found[1][1, ..., 0].any()
    for gradient, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=1e-6)


def test_fit_through_the_heatmaps_learns_although_nothing_votes_at_first(rng):
    keras.utils.set_random_seed(0)
    images, heatmaps, _ = spots(rng, 16)
    inputs = keras.Input((12, 12, 1))
    votes = VoteHead(1, radius=1)(keras.layers.Conv2D(8, 5, padding="same")(inputs))
    model = keras.Model(inputs, VoteAggregation2D()(votes["probabilities"], votes["offsets"]))
    model.compile(keras.optimizers.Adam(0.01), "mse")
    assert not model.predict_on_batch(images).any()
    losses = model.fit(np.tile(images, (40, 1, 1, 1)), np.tile(heatmaps, (40, 1, 1, 1)), 16, 3, 0)
    assert losses.history["loss"][-1] < 0.5 * np.mean(heatmaps**2)


def test_jit_compile_trains_and_predicts_through_the_decoder_like_the_plain_model(rng):
    images, _, points = spots(rng, 4)
    inputs = keras.Input((12, 12, 1))
    head = VoteHead(1, radius=3)
    model = keras.Model(inputs, VoteDecode(radius=3)(head(inputs))["points"])
    head.probability_kernel.assign([[6.0]])
    labels = ops.array(points + 1, "float32")

    expected = to_numpy(model(images))
    weights = model.trainable_weights
    steps = gradients(lambda: ops.mean(ops.square(model(images) - labels)), weights=weights)
    moved = [weight - step for weight, step in zip(model.get_weights(), steps, strict=True)]
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=True)
    assert model.jit_compile
    if BACKEND == "torch":
        import torch

        # Inductor would spend minutes in the C++ compiler, on ops that are not ours to test.
        with torch.compiler.set_stance(force_backend="aot_eager"):
            found = model.predict(images, verbose=0)
            model.fit(images, points + 1, verbose=0)
    else:
        found = model.predict(images, verbose=0)
        model.fit(images, points + 1, verbose=0)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert any(step.any() for step in steps)
    for weight, wanted in zip(model.get_weights(), moved, strict=True):
        np.testing.assert_allclose(weight, wanted, atol=1e-4)


@pytest.mark.tensorflow
def test_kerass_own_export_serves_the_heatmaps(rng, tmp_path):
    import tensorflow as tf

    votes = random_votes(rng, (5, 6), 2, background=True, density=0.3)
    inputs = [keras.Input(x.shape[1:]) for x in votes]
    keras.Model(inputs, VoteAggregation2D()(*inputs)).export(tmp_path / "model", verbose=False)
    served = tf.saved_model.load(tmp_path / "model").serve(list(votes))
    np.testing.assert_allclose(served, sum_votes(*votes), atol=1e-5)


@pytest.mark.tensorflow
@pytest.mark.parametrize("batch", [1, None])
def test_xla_differentiates_the_decoders_loop_over_landmarks(batch, monkeypatch, rng):
    import tensorflow as tf

    monkeypatch.setattr(vote_decode, "CELLS_AT_ONCE", 1)
    votes = perfect_votes(rng.uniform(2, 6, (2, 2)), (8, 9), 3)
    votes["offsets"] += rng.normal(0, 0.2, votes["offsets"].shape)
    decoder = VoteDecode(radius=3)

    def loss(probabilities, offsets):
        decoded = decoder({"probabilities": probabilities, "offsets": offsets})
        return ops.sum(ops.sin(decoded["points"])) + ops.sum(decoded["spread"])

    specs = [tf.TensorSpec((batch, *x.shape[1:])) for x in votes.values()]
    compile_ = partial(tf.function, input_signature=specs, jit_compile=True, autograph=False)
    expected = gradients(loss, *votes.values())
    if batch is None:
        found = gradients(compile_(loss), *votes.values())
    else:
        # As in `fit`. TensorFlow cannot pass a loop's values to a tape outside the function.
        step = compile_(lambda *tensors: tf.gradients(loss(*tensors), tensors))
        found = step(*(x.astype("float32") for x in votes.values()))
    for gradient, wanted in zip(found, expected, strict=True):
        assert wanted.any()
        np.testing.assert_allclose(gradient, wanted, atol=1e-4)


def test_the_spreads_gradient_matches_finite_differences(rng):
    votes = perfect_votes([(4.3, 3.6)], (8, 9), 3)
    votes["probabilities"] *= rng.uniform(0.6, 0.9, votes["probabilities"].shape)
    votes["offsets"] += rng.normal(0, 0.8, votes["offsets"].shape)
    decoder = VoteDecode(radius=3)

    def spread(probabilities, offsets):
        return ops.sum(decoder({"probabilities": probabilities, "offsets": offsets})["spread"])

    arrays = list(votes.values())
    for index, gradient in enumerate(gradients(spread, *arrays)):
        step = np.sign(gradient) * 1e-3
        moved = [array + step if i == index else array for i, array in enumerate(arrays)]
        change = float(spread(*moved)) - float(spread(*arrays))
        assert np.sum(gradient * step) == pytest.approx(change, rel=2e-2)


if BACKEND == "torch":
    import re
    from pathlib import Path

    import torch

    def test_the_manuals_torch_module_trains_with_torchs_optimiser(rng):
        page = (Path(__file__).parents[2] / "docs" / "votes.md").read_text(encoding="utf-8")
        (block,) = re.findall(r"(?ms)^```python\n(import os\n.*?)^```", page)
        images, _, points = spots(rng, 4)
        images = torch.tensor(images).permute(0, 3, 1, 2)
        names = {"images": images, "points": torch.tensor(points).float().repeat(1, 5, 1)}
        torch.manual_seed(0)
        exec(block, names)
        net = names["net"]
        owned = {id(parameter) for parameter in names["optimizer"].param_groups[0]["params"]}
        assert {id(weight.value) for weight in net.head.weights} <= owned
        assert float(VoteLoss(radius=6)(names["points"], net(images)).detach()) < 2
        np.testing.assert_allclose(to_numpy(names["decoded"]["points"]), names["points"], atol=1)
