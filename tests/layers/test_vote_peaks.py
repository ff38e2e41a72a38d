import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks.layers import VotePeaks
from tests.backends import BACKEND, compiled, to_numpy
from tests.layer_check import check_layer

# JAX would compile each op by itself for each new shape.
quickly = compiled if BACKEND == "jax" else lambda layer: layer


def test_shared_check(rng, tmp_path):
    cases = [(rng.uniform(size=(2, *grid, 2)).astype("f"),) for grid in [(5, 6, 7), (8, 2, 4)]]
    check_layer(VotePeaks, cases, tmp_path)


@given(
    grid=st.lists(st.integers(4, 8), min_size=2, max_size=3, unique=True),
    window=st.integers(1, 4),
    seed=st.integers(0, 999),
)
def test_matches_numpy(grid, window, seed):
    heatmaps = np.random.default_rng(seed).uniform(size=(2, *grid, 2)) ** 4
    peaks = to_numpy(quickly(VotePeaks(window=window))(heatmaps))
    for image, landmark in np.ndindex(2, 2):
        heatmap = heatmaps[image, ..., landmark]
        starts = np.ndindex(*(np.array(grid) - window + 1))
        boxes = [tuple(slice(first, first + window) for first in start) for start in starts]
        best = max(boxes, key=lambda box: heatmap[box].sum())
        centroid = [np.average(axis[best], weights=heatmap[best]) for axis in np.indices(grid)]
        np.testing.assert_allclose(peaks["points"][image, landmark], centroid, atol=1e-4)
        np.testing.assert_allclose(peaks["mass"][image, landmark], heatmap[best].sum(), rtol=1e-5)


def test_an_empty_heatmap_gives_a_finite_point_of_no_mass():
    peaks = to_numpy(VotePeaks()(np.zeros((1, 4, 5, 2))))
    assert np.isfinite(peaks["points"]).all()
    assert not np.any(peaks["mass"])
