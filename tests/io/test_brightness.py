import numpy as np
import pytest

from keras_landmarks.io.images.brightness import (
    black_and_white,
    measured_range,
    to_8_bits,
    to_input_range,
)
from tests.deep_images import SPOILS, cells


@pytest.mark.parametrize(
    ("deep", "expected"),
    [
        (np.uint16([0, 257, 30 * 257]), [0, 1, 30]),
        (np.uint16([0, 256, 30 * 256]), [0, 1, 30]),
        (np.uint16([0, 1, 30]), [0, 1, 30]),
        (np.uint16([0, 2049, 4095]), [0, 128, 255]),
        (np.float32([-1, np.nan, 0.2]), [0, 0, 51]),
        (np.uint16([0, 0, 0]), [0, 0, 0]),
    ],
)
def test_deep_images_are_scaled_by_the_bits_that_they_use(deep, expected):
    assert to_8_bits(deep.reshape(1, 3, 1)).ravel().tolist() == expected


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize(
    ("pixels", "white"),
    [(cells(), 4095), (cells(900), 1023), (cells(200), 255), (cells(200) * 256, 255 * 256)],
)
def test_only_measurements_set_the_white(spoil, pixels, white):
    assert black_and_white(pixels) == black_and_white(SPOILS[spoil](pixels)) == (0, white)


@pytest.mark.parametrize("spoil", SPOILS)
def test_only_measurements_set_the_range(spoil):
    pixels = cells(2000) + 1000
    assert measured_range(SPOILS[spoil](pixels)) == pytest.approx((1090, 2900), abs=25)


@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, 1e30, -9999, 255])
def test_the_padding_of_floats(fill):
    pixels = cells() / np.float32(4095)
    padded = np.pad(pixels, [(0, 200), (9, 0), (0, 0)], constant_values=fill)
    np.testing.assert_array_equal(to_8_bits(padded)[:96, 9:], to_8_bits(pixels))
    assert black_and_white(padded) == (0, 1)


def test_one_small_object_in_a_large_image_is_a_measurement(monkeypatch, rng):
    monkeypatch.setattr("keras_landmarks.io.images.brightness._STRIP_VALUES", 50_000)
    pixels = rng.normal(100, 5, (1000, 1000, 1)).astype("uint16")
    pixels[546:554, 500:508] = rng.normal(3000, 100, (8, 8, 1))
    assert black_and_white(pixels) == (0, 4095)


@pytest.mark.parametrize(("shift", "factor"), [(-1500, 0.002), (-1200, 1), (0, 0.001)])
def test_centred_and_normalised_values_fill_the_8_bits(shift, factor):
    pixels = (cells() + np.float32(shift)) * factor
    narrow = to_8_bits(pixels)
    assert narrow.max() == 255 and np.corrcoef(narrow.ravel(), pixels.ravel())[0, 1] > 0.999


@pytest.mark.parametrize("limits", [(0, 1), (-1, 1), (0, 255)])
def test_every_depth_reaches_a_model_in_its_range(limits):
    grey = cells(250).astype("uint8")
    expected = limits[0] + grey / 255 * (limits[1] - limits[0])
    for pixels in (grey, grey * np.uint16(257), grey / np.float32(255)):
        np.testing.assert_allclose(to_input_range(pixels, limits), expected, atol=1e-4)


def test_a_range_in_a_cameras_units_leaves_deep_images_as_they_are():
    np.testing.assert_array_equal(to_input_range(cells(900), (0, 65535)), cells(900))


@pytest.mark.parametrize("fill", [-9999, -0.5])
def test_negative_padding_does_not_pass_for_centred_values(fill):
    pixels = cells() / np.float32(4095)
    padded = np.pad(pixels, [(0, 9), (0, 0), (0, 0)], constant_values=fill)
    np.testing.assert_allclose(to_input_range(padded, (-1, 1))[:96], 2 * pixels - 1, atol=1e-6)


def test_centred_values_stay_only_if_they_are_normalised():
    counts = cells() - np.float32(1800)
    np.testing.assert_allclose(to_input_range(counts / 2000, (-1, 1)), counts / 2000, atol=0.03)
    assert np.abs(to_input_range(counts, (-1, 1))).max() == pytest.approx(1)
