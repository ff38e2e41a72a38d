import itertools

import numpy as np
import pytest

from keras_landmarks._geometry.affines import compose, depth_inside_mm, index_to_mm
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks.data import make_phantom
from keras_landmarks.io import Scan


@pytest.fixture
def find(phantom_model):
    return lambda scan: {key: x[0] for key, x in phantom_model[1](model_inputs(scan)).items()}


def test_all_48_axis_orders_and_flips_give_the_same_world_points(find):
    scan, landmarks = make_phantom(200, spacing=(1.0, 1.5, 2.0))
    expected = find(scan)["points_mm"]
    assert np.linalg.norm(expected - landmarks.points_mm, axis=1).mean() < 1.5
    for order, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        flipped = scan.array[:: signs[0], :: signs[1], :: signs[2]]
        start = (np.array(scan.array.shape) - 1) * (np.array(signs) < 0)
        affine = (scan.affine @ compose(np.diag(signs), start))[:, [*order, 3]]
        found = find(Scan(flipped.transpose(order), affine))
        np.testing.assert_allclose(found["points_mm"], expected, atol=0.02)
        np.testing.assert_allclose(index_to_mm(found["points"], affine), expected, atol=0.02)


def test_intensity_scale_and_a_distant_origin_do_not_matter(find):
    scan, _ = make_phantom(201, spacing=1.5)
    moved = Scan(scan.array * 3000 - 1000, compose(np.eye(3), (2000, -900, 1500)) @ scan.affine)
    np.testing.assert_allclose(find(moved)["points"], find(scan)["points"], atol=0.01)


@pytest.mark.parametrize("middle", [48, 64, 75])
def test_a_specimen_anywhere_in_a_large_scan_gets_the_same_points(find, middle):
    # The search has no tiles, so halves and thirds of the scan are places like any other.
    scan, _ = make_phantom(202, spacing=1.5, noise=0)
    before = middle - 16
    large = np.pad(scan.array, [(before, 96 - before), (0, 9), (0, 0)])
    found = find(Scan(large, scan.affine @ compose(np.eye(3), (-before, 0, 0))))
    # Another frame is sampled on another grid, which moves this tiny model's points within a voxel.
    moved = np.linalg.norm(found["points_mm"] - find(scan)["points_mm"], axis=1)
    assert np.median(moved) < 0.3
    assert moved.max() < 1.5


def test_a_landmark_outside_the_scan_is_not_found(find):
    scan, landmarks = make_phantom(203, spacing=1.5)
    axis = np.abs(landmarks.points_mm).max(0).argmax()
    extreme = landmarks.points_mm[np.abs(landmarks.points_mm[:, axis]).argmax(), axis]
    cut = round(15.5 + (extreme - np.sign(extreme) * 5) / 1.5)
    kept = range(cut) if extreme > 0 else range(cut, 32)
    part = Scan(
        scan.array.take(kept, axis), scan.affine @ compose(np.eye(3), np.eye(3)[axis] * kept.start)
    )
    depths = depth_inside_mm(landmarks.points_mm, part.array.shape, part.affine)
    found = find(part)["found"]
    assert (depths < -3).any()
    assert not found[depths < -3].any()
    assert found[depths > 3].all()


@pytest.mark.parametrize(
    "array", [np.zeros((1, 1, 1)), np.full((9, 30, 2), np.nan), np.ones((32, 32, 32))]
)
def test_a_scan_of_nothing_is_finite_and_not_found(find, array):
    outputs = find(Scan(array, np.diag([1.5, 1.5, 1.5, 1])))
    assert all(np.isfinite(value).all() for value in outputs.values())
    assert not outputs["found"].any()
