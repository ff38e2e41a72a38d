import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_landmarks.layers import VoteAggregation2D, VoteAggregation3D, VoteInstances
from tests.backends import to_numpy
from tests.drawn_objects import centroids, perfect_votes, same_up_to_numbering, touching_objects
from tests.layer_check import check_layer


def reference(probabilities, offsets, hops, min_size, max_instances, min_score=0.0, reach=2):
    """One image, voter by voter. Returns the labels, and each object's point and score."""
    grid, rank = probabilities.shape[:-1], offsets.shape[-1]
    voters = [tuple(at) for at in np.argwhere(probabilities[..., 0] >= 0.5)]
    last = np.subtract(grid, 1)
    aims = {
        at: tuple(np.clip(at + np.floor(offsets[at] + 0.5), 0, last).astype(int)) for at in voters
    }
    ends, heat = dict(aims), np.zeros(np.add(grid, 2 * reach))
    for _ in range(hops):
        ends = {at: aims.get(end, end) for at, end in ends.items()}
    for end, step in itertools.product(ends.values(), itertools.product((-1, 0, 1), repeat=rank)):
        if (np.add(end, step).clip(0, last) == np.add(end, step)).all():
            heat[tuple(np.add(end, step) + reach)] += np.prod(2 - np.abs(step))
    groups = {}
    for at, end in ends.items():
        for _ in range(8):
            window = heat[tuple(slice(x, x + 2 * reach + 1) for x in end)]
            end = tuple(np.add(end, np.unravel_index(window.argmax(), window.shape)) - reach)
        groups.setdefault(end, []).append(at)
    found = {}
    for peak, own in groups.items():
        votes = np.array([at + offsets[at] for at in own])
        squared_radius = len(own) / np.pi if rank == 2 else (0.75 * len(own) / np.pi) ** (2 / 3)
        closeness = np.exp(-np.square(votes - votes.mean(0)).sum(1) / squared_radius)
        score = np.mean(closeness * [probabilities[at][0] for at in own])
        if len(own) >= min_size and score >= min_score:
            found[peak] = [*votes.mean(0), score]
    kept = sorted(sorted(found, key=lambda x: (-len(groups[x]), x))[:max_instances])
    labels = np.zeros(grid, int)
    for number, peak in enumerate(kept, 1):
        labels[tuple(np.transpose(groups[peak]))] = number
    return labels, np.reshape([found[peak] for peak in kept], (-1, rank + 1))


@pytest.mark.parametrize("grids", [[(40, 53), (37, 30)], [(14, 19, 22), (21, 13, 16)]], ids=len)
def test_perfect_votes_give_the_exact_labels_in_every_runtime(grids, rng, tmp_path):
    maps = [
        [touching_objects(grid, count, (3, 5), rng)[0] for count in counts]
        for grid, counts in zip(grids, [(12, 0, 5), (9,)], strict=True)
    ]
    cases = [perfect_votes(*each) for each in maps]
    options = {"hops": 2, "merge_depth": 2} if len(grids[0]) == 2 else {}
    run = check_layer(lambda: VoteInstances(max_instances=20, **options), cases, tmp_path)
    for case, batch in zip(cases, maps, strict=True):
        for runtime, found in run(*case).items():
            for index, truth in enumerate(batch):
                labels, points = found["labels"][index], found["points"][index]
                count = len(centroids(truth))
                assert same_up_to_numbering(labels, truth), runtime
                assert found["num_instances"][index] == labels.max() == count
                for number, centre in centroids(labels).items():
                    np.testing.assert_allclose(points[number - 1], centre, atol=1e-3)
                np.testing.assert_allclose(found["scores"][index], np.arange(20) < count, atol=1e-4)
                assert not points[count:].any()

    probabilities, offsets = (x.copy() for x in cases[1])
    first, second, third = (tuple(at) for at in np.argwhere(probabilities[..., 0])[[0, 9, 40]])
    probabilities[first], offsets[second][0], offsets[third][1] = np.nan, np.inf, np.nan
    for runtime, found in run(probabilities, offsets).items():
        assert all(np.isfinite(values).all() for values in found.values()), runtime
        assert np.count_nonzero(found["labels"]) == np.count_nonzero(maps[1][0]) - 3, runtime
    for runtime, found in run(np.zeros_like(probabilities), np.full_like(offsets, 3)).items():
        assert not any(map(np.any, found.values())), runtime


@settings(max_examples=8)
@given(
    grid=st.sampled_from([(13, 17), (1, 20), (6, 7, 9)]),
    options=st.sampled_from([(0, 1, 50, 0), (3, 2, 4, 0), (1, 1, 2, 0.2)]),
    seed=st.integers(0, 999),
)
def test_any_votes_give_the_references_objects(grid, options, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.uniform(0.2, 0.7, (2, *grid, 1)).astype("float32")
    offsets = rng.normal(0, 1.5, (2, *grid, len(grid))).astype("float32")
    names = ("hops", "min_size", "max_instances", "min_score")
    found = to_numpy(
        VoteInstances(**dict(zip(names, options, strict=True)))(probabilities, offsets)
    )
    for index in range(2):
        labels, rows = reference(probabilities[index], offsets[index], *options)
        np.testing.assert_array_equal(found["labels"][index], labels)
        assert found["num_instances"][index] == len(rows)
        listed = np.column_stack([found["points"][index], found["scores"][index]])
        np.testing.assert_allclose(listed[: len(rows)], rows, atol=1e-4)


def test_hops_gather_votes_that_fall_short_in_a_large_object():
    rows, columns = np.mgrid[-45:46, -45:46]
    disc = (np.hypot(rows, columns) < 44).astype(int)
    probabilities, offsets = perfect_votes(disc)
    lengths = np.linalg.norm(offsets, axis=-1, keepdims=True)
    short = offsets * np.minimum(1, 12 / lengths.clip(1))
    assert to_numpy(VoteInstances()(probabilities, short))["num_instances"][0] > 1
    np.testing.assert_array_equal(
        to_numpy(VoteInstances(hops=4)(probabilities, short))["labels"][0], disc
    )


@pytest.mark.parametrize("rank", [2, 3])
def test_a_second_peak_deep_in_a_large_object_joins_it_and_a_neighbour_does_not(rank):
    places = np.indices((33, 45, 33)[:rank]) - 16
    truth = (np.linalg.norm(places, axis=0) < 16).astype(int)
    beside = np.moveaxis(places, 0, -1) - [0, 20, 0][:rank]
    truth[np.linalg.norm(beside, axis=-1) < 4] = 2
    probabilities, offsets = perfect_votes(truth, truth)
    offsets[1, (truth == 1) & (places[0] > 5), 0] += 5
    counts = to_numpy(VoteInstances(merge_depth=14)(probabilities, offsets))["num_instances"]
    assert counts.tolist() == [2, 3]
    labels = to_numpy(VoteInstances(merge_depth=6)(probabilities, offsets))["labels"]
    assert all(same_up_to_numbering(each, truth) for each in labels)


def test_an_object_whose_centre_lies_outside_the_image_is_found():
    probabilities, offsets = np.zeros((1, 12, 20, 1)), np.zeros((1, 12, 20, 2))
    probabilities[0, :3, 4:9] = 1
    offsets[0] = np.moveaxis(np.reshape([-4, 6], (2, 1, 1)) - np.indices((12, 20)), 0, -1)
    found = to_numpy(VoteInstances(max_instances=1)(probabilities, offsets))
    assert found["labels"].sum() == 15 and found["points"].tolist() == [[[-4, 6]]]


@pytest.mark.parametrize("aggregation", [VoteAggregation2D, VoteAggregation3D])
def test_it_votes_through_the_public_layer(aggregation):
    layer, grid = VoteInstances(), (4,) * aggregation.rank
    layer.build((1, *grid, 1), (1, *grid, len(grid)))
    assert isinstance(layer.aggregation, aggregation)


@pytest.mark.parametrize("shapes", [[(1, 5, 6, 2), (1, 5, 6, 2)], [(1, 5, 6, 1), (1, 5, 6, 3)]])
def test_wrong_shapes_are_named(shapes):
    with pytest.raises(ValueError, match=r"Expected probabilities \(batch, \*S, 1\)"):
        VoteInstances()(*map(np.ones, shapes))
