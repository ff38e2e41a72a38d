import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks.layers import VoteAggregation2D, VoteAggregation3D
from tests.backends import gradients, to_numpy
from tests.layer_check import check_layer
from tests.vote_references import random_votes, sum_votes

LAYERS = {2: VoteAggregation2D, 3: VoteAggregation3D}


@pytest.mark.parametrize(
    ("rank", "interpolation", "expected"),
    [
        (3, "linear", [0.5, 2, 0, 0.5]),
        (3, "nearest", [1, 2, 0, 0]),
        (2, "linear", [0.5, 2, 0, 0.5]),
    ],
)
def test_every_runtime_drops_what_falls_outside(rank, interpolation, expected, rng, tmp_path):
    grids = [(5, 6, 7)[-rank:], (9, 4, 3)[-rank:]]
    cases = [random_votes(rng, grid, 2, background=True) for grid in grids]
    run = check_layer(
        lambda: LAYERS[rank](interpolation=interpolation),
        cases,
        tmp_path,
        differentiable=interpolation == "linear",
    )

    # Seven voters in two rows all vote along the first row, for the first landmark.
    grid = (1, 2, 4)[-rank:]
    probabilities = np.zeros((2, 2, 4, 3), "float32")
    offsets = np.zeros((2, 2, 4, 2 * rank), "float32")
    for voter, target in enumerate([-0.5, 1, 1, 3.5, 100, np.nan, np.inf]):
        row, column = divmod(voter, 4)
        probabilities[0, row, column, 1] = 1
        offsets[0, row, column, [-4, -2]] = -row, target - column
    heatmaps = np.zeros((2, 2, 4, 2))
    heatmaps[0, 0, :, 0] = expected
    probabilities, offsets, heatmaps = (
        array.reshape(2, *grid, -1) for array in (probabilities, offsets, heatmaps)
    )
    for runtime, outputs in run(probabilities, offsets).items():
        np.testing.assert_array_equal(outputs["probabilities"], heatmaps, err_msg=runtime)
    for runtime, outputs in run(probabilities * 0, offsets).items():
        assert not outputs["probabilities"].any(), runtime


@given(
    grid=st.lists(st.integers(1, 11), min_size=2, max_size=3, unique=True),
    landmarks=st.sampled_from([1, 2, 5, 17]),
    background=st.booleans(),
    interpolation=st.sampled_from(["linear", "nearest"]),
    density=st.sampled_from([0.003, 0.05]),
    seed=st.integers(0, 999),
)
def test_matches_numpy(grid, landmarks, background, interpolation, density, seed):
    rng = np.random.default_rng(seed)
    votes = random_votes(rng, grid, landmarks, background=background, density=density)
    heatmaps = to_numpy(LAYERS[len(grid)](interpolation=interpolation)(*votes))
    np.testing.assert_allclose(heatmaps, sum_votes(*votes, 0.5, interpolation), atol=1e-5)


def test_a_nan_probability_hides_no_other_vote(rng):
    probabilities, offsets = random_votes(rng, (9, 10, 11), 1, density=0.01)
    probabilities[probabilities < 0.1] = np.nan
    heatmaps = to_numpy(VoteAggregation3D()(probabilities, offsets))
    np.testing.assert_allclose(heatmaps, sum_votes(probabilities, offsets), atol=1e-5)


def test_gradients_match_finite_differences(rng):
    votes = random_votes(rng, (4, 5), 2, batch=1, density=0.3)
    weights = rng.normal(size=(1, 4, 5, 2))
    layer, pull = VoteAggregation2D(), keras.ops.array(weights, "float32")
    found = gradients(lambda *tensors: keras.ops.sum(layer(*tensors) * pull), *votes)
    for index, gradient in enumerate(found):
        step = rng.normal(size=votes[index].shape) * 1e-6
        moved = [array + step if i == index else array for i, array in enumerate(votes)]
        change = np.sum((sum_votes(*moved) - sum_votes(*votes)) * weights)
        assert np.sum(gradient * step) == pytest.approx(change, rel=1e-2)


def test_indices_past_the_precision_of_float32_stay_exact():
    probabilities = np.zeros((1, 300, 300, 300, 1), "float32")
    offsets = np.zeros((1, 300, 300, 300, 3), "float32")
    probabilities[0, 299, 298, 297] = 1
    offsets[0, 299, 298, 297] = -1, 1, 2
    heatmaps = to_numpy(VoteAggregation3D()(probabilities, offsets))
    assert heatmaps[0, 298, 299, 299, 0] == heatmaps.sum() == 1


@pytest.mark.tensorflow
def test_tensors_past_two_to_the_31_are_indexed_in_64_bits():
    import tensorflow as tf

    specs = [tf.TensorSpec((3, 300, 300, 300, channels)) for channels in (33, 96)]
    traced = tf.function(VoteAggregation3D()).get_concrete_function(*specs)
    assert traced.structured_outputs.shape == (3, 300, 300, 300, 32)
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    scatters = [node for node in nodes if node.op == "ScatterNd"]
    assert scatters
    assert all(node.attr["Tindices"].type == tf.int64 for node in scatters)
    sizes = {3 * 300**3 * 33, 3 * 300**3 * 96}
    gathers = [op for op in traced.graph.get_operations() if op.type == "GatherV2"]
    reads = [op for op in gathers if op.inputs[0].shape.num_elements() in sizes]
    assert len(reads) >= 2
    assert all(op.inputs[1].dtype == tf.int64 for op in reads if op.inputs[0].shape.rank == 1)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ((1, 4, 6, 5, 6), "share batch and grid"),
        ((1, 4, 5, 6, 7), "3 \\* K"),
        ((1, 4, 5, 6), "axes"),
    ],
)
def test_mismatched_shapes_are_named(offsets, message):
    with pytest.raises(ValueError, match=message):
        VoteAggregation3D()(np.zeros((1, 4, 5, 6, 2)), np.zeros(offsets))


@pytest.mark.tensorflow
def test_mismatched_grids_are_refused_when_sizes_were_unknown():
    import tensorflow as tf

    specs = [tf.TensorSpec((None, None, None, channels)) for channels in (1, 2)]
    traced = tf.function(VoteAggregation2D(), input_signature=specs)
    with pytest.raises(tf.errors.InvalidArgumentError, match="share batch and grid"):
        traced(tf.ones((1, 4, 5, 1)), tf.ones((1, 5, 4, 2)))
