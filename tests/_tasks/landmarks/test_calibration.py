import numpy as np
import pytest

from keras_landmarks._tasks.landmarks.radius_calibration import calibrate


def scans(rng, count, points, by_spread, by_noise):
    spread = rng.choice([0.1, 0.5], (count, points))
    noise = np.broadcast_to(rng.choice([0.02, 0.4], (count, 1)), spread.shape)
    of_scan = np.broadcast_to(spread.mean(1, keepdims=True), spread.shape)
    signs = np.stack([np.ones_like(spread), spread, of_scan, noise], -1)
    size = 0.02 + by_spread * spread + by_noise * noise
    return signs, size * np.linalg.norm(rng.normal(size=(count, points, 3)), axis=-1)


@pytest.mark.parametrize(("sign", "causes"), [(1, (1, 0)), (3, (0, 1))], ids=["spread", "noise"])
def test_the_radius_covers_new_points_of_either_quality(rng, sign, causes):
    weights, _ = calibrate(*scans(rng, 24, 40, *causes))
    signs, errors = scans(rng, 200, 40, *causes)
    covered, worse = errors <= signs @ weights, signs[..., sign] > 0.3
    assert covered[worse].mean() == pytest.approx(0.9, abs=0.04)
    assert covered[~worse].mean() == pytest.approx(0.9, abs=0.04)


def test_two_scans_give_no_weight_to_signs_of_a_whole_scan(rng):
    weights, _ = calibrate(*scans(rng, 2, 45, 1, 1))
    assert (weights[:2] > 0).all() and not weights[2:].any()


def test_a_stray_label_hardly_changes_the_radius(rng):
    signs, errors = scans(rng, 8, 45, 1, 0)
    clean = signs @ calibrate(signs, errors)[0]
    errors[0, 0] = 500
    np.testing.assert_allclose(signs @ calibrate(signs, errors)[0], clean, rtol=0.1)


def test_one_perfect_point_gives_a_finite_radius():
    assert np.isfinite(calibrate(np.array([[[1.0, 0, 0, 0]]]), np.zeros((1, 1)))[0]).all()


def test_a_landmark_that_is_often_wrong_gets_a_wider_radius(rng):
    def specimens(count):
        signs, errors = scans(rng, count, 20, 1, 0)
        errors[:, 0] *= 3
        errors[0, 1] = np.nan
        return np.concatenate([signs, rng.random((count, 20, 1))], 2), errors

    weights, factors = calibrate(*specimens(20), (0, 0.45, 0, 0, 0.2))
    signs, errors = specimens(200)
    assert factors[0] > 1.8 * np.median(factors)
    assert np.mean(errors <= signs @ weights * factors) == pytest.approx(0.9, abs=0.04)
