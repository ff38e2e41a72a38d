"""An untrained network votes everywhere."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_landmarks._backend import votes as backend
from keras_landmarks.layers import VoteAggregation2D, VoteAggregation3D, VoteDecode
from tests.backends import BACKEND, compiled, gradients, to_numpy
from tests.vote_references import random_votes, sum_votes

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "votes.py"
# TensorFlow has one form for plain graphs and one for XLA.
FORMS = [pytest.param(lambda function: function, id="plain")]
FORMS += [pytest.param(compiled, id="XLA")] * (BACKEND == "tensorflow")


def all_for(target, grid, landmarks):
    probabilities = np.full((1, *grid, landmarks), 0.7, "float32")
    offsets = np.repeat(target - np.stack(np.indices(grid), -1), landmarks, -1)
    return probabilities, offsets[None].astype("float32")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
def test_no_weight_is_lost_when_all_votes_meet_in_one_cell(interpolation, form):
    probabilities, offsets = all_for((3, 4), (801, 700), 1)
    one_by_one = np.cumsum(probabilities, dtype="float32")[-1]
    total = probabilities.sum(dtype=float)
    assert one_by_one != pytest.approx(total, rel=2e-3)
    heatmaps = form(VoteAggregation2D(interpolation=interpolation))(probabilities, offsets)
    heatmaps = to_numpy(heatmaps)
    assert heatmaps[0, 3, 4, 0] == heatmaps.sum() == pytest.approx(total, rel=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_each_of_many_chunks_of_votes_and_of_their_gradient_is_counted_once(form, rng):
    grid, landmarks = (61, 63, 65), 3
    probabilities = rng.uniform(0.4, 1, (1, *grid, 1 + landmarks)).astype("float32")
    offsets = np.zeros((1, *grid, 3 * landmarks), "float32")
    offsets[..., -landmarks:] = 1
    pull = rng.normal(size=(1, *grid, landmarks)).astype("float32")
    layer = form(VoteAggregation3D(interpolation="nearest"))

    cast = probabilities[..., :-1, 1:] >= 0.5
    expected = np.zeros_like(pull)
    expected[..., 1:, :] = cast * probabilities[..., :-1, 1:]
    np.testing.assert_allclose(to_numpy(layer(probabilities, offsets)), expected, atol=1e-6)
    expected = np.zeros_like(probabilities)
    expected[..., :-1, 1:] = cast * pull[..., 1:, :]
    moves, pull = (keras.ops.convert_to_tensor(x) for x in (offsets, pull))
    (found,) = gradients(lambda x: keras.ops.sum(layer(x, moves) * pull), probabilities)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_dense_votes_decode_to_their_target():
    probabilities, offsets = all_for((20.25, 30.5), (300, 301), 2)
    decoder = compiled(VoteDecode(radius=4)) if BACKEND == "jax" else VoteDecode(radius=4)
    decoded = to_numpy(decoder({"probabilities": probabilities, "offsets": offsets}))
    np.testing.assert_allclose(decoded["points"], [[(20.25, 30.5)] * 2], atol=1e-3)
    np.testing.assert_allclose(decoded["spread"], 0, atol=1e-3)


@pytest.mark.tensorflow
def test_tflite_sums_many_chunks_too(monkeypatch, rng, tmp_path):
    from keras_landmarks._export.tflite.write import write_tflite
    from keras_landmarks._runtimes.tflite import TFLiteFile

    monkeypatch.setattr(backend, "CHUNK", 16)
    monkeypatch.setattr(backend, "SAFE_TO_SUM", 5)
    inputs = {name: keras.Input((None, None, n), name=name) for name, n in [("p", 3), ("o", 4)]}
    write_tflite(keras.Model(inputs, VoteAggregation2D()(*inputs.values())), tmp_path / "file")
    votes = random_votes(rng, (9, 17), 2, background=True, density=0.3)
    (found,) = TFLiteFile(tmp_path / "file").run(dict(zip(inputs, votes, strict=True))).values()
    np.testing.assert_allclose(found, sum_votes(*votes), atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_beyond_inputs_and_output_is_at_most_twice_the_inputs():
    command = [sys.executable, BENCHMARK, "--dense", "nearest", "--side", "160"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, _, ratio, error, _ = done.stdout.strip("| \n").split(" | ")
    assert float(ratio) <= 2
    assert abs(float(error.rstrip("%"))) < 0.1
