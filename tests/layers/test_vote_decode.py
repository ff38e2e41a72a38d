import numpy as np
import pytest

from keras_landmarks.layers import VoteDecode, vote_decode
from tests.backends import to_numpy
from tests.layer_check import check_layer
from tests.vote_references import perfect_votes


def test_shared_check(rng, tmp_path):
    cases = []
    for grid in [(8, 9, 10), (7, 11, 6)]:
        votes = perfect_votes(rng.uniform(2, 10, (5, 3)), grid, radius=5, stride=2)
        votes["probabilities"] *= rng.uniform(0.6, 1, votes["probabilities"].shape)
        votes["offsets"] += rng.normal(0, 0.2, votes["offsets"].shape)
        cases.append((votes,))
    run = check_layer(lambda: VoteDecode(radius=5, stride=2), cases, tmp_path)
    silent = {key: np.zeros_like(value) for key, value in cases[0][0].items()}
    for runtime, outputs in run(silent).items():
        assert not outputs["found"].any(), runtime
        assert all(np.isfinite(value).all() for value in outputs.values()), runtime


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_perfect_votes_decode_exactly_between_voxels_at_the_edge_and_side_by_side(stride):
    points = [(10.25, 12.5, 8.75), (10, 12, 9), (0, 0, 0), (-0.5, 23.4, 3)]
    grid = tuple(size // stride for size in (20, 24, 16))
    decoded = to_numpy(VoteDecode(radius=6, stride=stride)(perfect_votes(points, grid, 6, stride)))
    np.testing.assert_allclose(decoded["points"][0], points, atol=1e-3)
    np.testing.assert_allclose(decoded["scores"], 1, atol=1e-4)
    np.testing.assert_allclose(decoded["spread"], 0, atol=1e-3)
    assert np.all(decoded["found"])


def test_score_is_the_share_of_perfect_mass_and_spread_is_in_input_voxels():
    votes = perfect_votes([(20.3, 17.1)], (20, 21), 7, stride=2)
    votes["probabilities"] *= 0.7
    votes["offsets"][..., 0] += np.where(np.indices((20, 21)).sum(0) % 2, 0.25, -0.25)
    decoded = to_numpy(VoteDecode(radius=7, stride=2)(votes))
    np.testing.assert_allclose(decoded["scores"], 0.7, atol=0.03)
    np.testing.assert_allclose(decoded["spread"], 0.5, atol=0.01)


def test_a_point_that_is_not_found_keeps_its_best_estimate():
    votes = perfect_votes([(5.5, 7.25)], (12, 13), 3)
    votes["probabilities"] *= 0.05
    decoded = to_numpy(VoteDecode(radius=3)(votes))
    assert not decoded["found"][0, 0]
    np.testing.assert_allclose(decoded["points"][0, 0], (5.5, 7.25), atol=1e-3)


def test_many_landmarks_are_decoded_a_few_heatmaps_at_a_time(monkeypatch, rng):
    points = rng.uniform(1, 9, (45, 3))
    votes = perfect_votes(points, (10, 11, 12), 3)
    votes["probabilities"] = np.insert(votes["probabilities"], 0, 1, axis=-1)  # a background
    monkeypatch.setattr(vote_decode, "CELLS_AT_ONCE", 4 * 14 * 15 * 16)
    decoder, held = VoteDecode(radius=3), []
    find_peaks = decoder.peaks.call
    decoder.peaks.call = lambda heatmaps: held.append(len(heatmaps)) or find_peaks(heatmaps)
    np.testing.assert_allclose(to_numpy(decoder(votes))["points"][0], points, atol=1e-3)
    assert max(held) == 4


@pytest.mark.tensorflow
def test_one_process_can_convert_two_decoders_to_tflite():
    import tensorflow as tf

    for landmarks in (2, 3):
        channels = {"probabilities": landmarks, "offsets": 2 * landmarks}
        specs = {name: tf.TensorSpec((None, None, None, x)) for name, x in channels.items()}
        graph = tf.function(VoteDecode(radius=3), autograph=False).get_concrete_function(specs)
        assert tf.lite.TFLiteConverter([graph]).convert()
