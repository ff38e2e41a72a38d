import numpy as np
import pytest

from keras_landmarks._geometry.affines import compose, index_to_mm
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.intensity_levels import at_rank
from keras_landmarks._ops.phantoms import draw_phantom
from keras_landmarks._ops.resampling import sample
from keras_landmarks._ops.scans import Volume, working_volumes
from tests.backends import to_numpy

AFFINE = compose([[0, -0.5, 0.1], [0.4, 0, 0], [0, 0.1, 2.5]], (9, -12, -30))


def volume(values, affine):
    return Volume(floats(values), floats(affine))


def test_shrinking_and_sampling_keep_a_ramp_in_its_place():
    def ramp(shape, affine):
        return index_to_mm(np.stack(np.indices(shape), -1), affine) @ [1, -2, 0.5]

    shrunk = volume(ramp((61, 50, 12), AFFINE), AFFINE).at_spacing(1.3)
    assert shrunk.values.shape == (19, 20, 12)
    grid = compose(np.eye(3) * 0.7, index_to_mm([30, 25, 5], AFFINE))
    crop = to_numpy(shrunk.crops(floats(grid[None]), [3, 4, 5]))
    np.testing.assert_allclose(crop[0, ..., 0], ramp((3, 4, 5), grid), atol=0.05)


@pytest.mark.parametrize(
    "change",
    [lambda values: values * 900 - 1000, lambda values: np.pad(values, 24)],
    ids=["rescaled", "more empty space"],
)
def test_normalised_intensities_do_not_move(change):
    values = draw_phantom(0, noise=0).array
    first, second = (
        to_numpy(working_volumes(volume(array, np.eye(4)), 2 / 0.75, 1.0, 0.25)[1].values)
        for array in (values, change(values))
    )
    assert np.max(first) > 1
    assert np.max(second) == pytest.approx(np.max(first), rel=0.02)
    assert np.min(second) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("value", [0, 1000, np.nan])
def test_a_blank_scan_stays_blank(value):
    _, fine = working_volumes(volume(np.full((9, 8, 7), value), AFFINE), 2.0, 1.0, 0.25)
    np.testing.assert_allclose(to_numpy(fine.values), 0, atol=0.01)


def test_the_value_at_a_rank_is_exact_for_either_sign_and_for_ties(rng):
    values = rng.normal(size=60) * 10.0 ** rng.integers(-20, 18, 60)
    values = np.concatenate([values, values[:9], [0, -0.0, 0]]).astype("float32")
    found = [float(at_rank(floats(values), floats(rank + 0.5))) for rank in range(len(values) + 2)]
    assert found == [*np.sort(values)[::-1], values.min(), values.min()]


@pytest.mark.parametrize("shape", [(5, 7, 1), (64, 3, 2)])
def test_samples_fade_to_zero_beyond_the_last_pixel(shape):
    grid = [[0.5, 0, shape[0] - 1], [0, 0.5, shape[1] - 1], [0, 0, 1]]
    found = to_numpy(sample(floats(np.ones(shape)), floats([grid]), [4, 4]))
    fading = [1, 0.5, 0, 0]
    np.testing.assert_allclose(found[0, ..., -1], np.outer(fading, fading))
