"""No padding, metal or bad voxel sets a scan's intensity scale."""

import numpy as np
import pytest

from keras_landmarks._backend import primitives
from keras_landmarks._geometry.tensor_affines import floats, identity
from keras_landmarks._ops.padding import without_padding
from keras_landmarks._ops.scans import Volume, shows_nothing, working_volumes
from tests.backends import BACKEND, to_numpy
from tests.spoilt_scans import AIR, filled, hounsfield_phantom, region

PLAIN = hounsfield_phantom().array
SHAPE = PLAIN.shape


def prepared(values):
    coarse, fine = working_volumes(Volume(floats(values), identity(4)), 1.6, 1.0, 0.25)
    return {"fine": fine.values, "nothing": shows_nothing(coarse.values)}


if BACKEND == "tensorflow":
    import tensorflow as tf

    prepared = tf.function(prepared, [tf.TensorSpec([None] * 3, name="values")], autograph=False)


def normalised(array):
    return to_numpy(prepared(np.asarray(array, np.float32))["fine"])


def assert_same_scale(array, reference, spoilt, tolerance=0.03):
    """In the specimen's intensity, at nine in ten voxels, bright or dark, that lie apart."""
    for axis in range(3):
        spoilt = spoilt | np.roll(spoilt, 1, axis) | np.roll(spoilt, -1, axis)
    found, expected = normalised(array), normalised(reference)
    assert np.isfinite(found).all()
    for part in (expected > 0.5, expected <= 0.5):
        assert np.quantile(np.abs(found - expected)[part & ~spoilt], 0.9) < tolerance
    return found


def smoothed(array, sigma):
    kernel = np.exp(-0.5 * (np.arange(-3, 4) / sigma) ** 2)
    for axis in range(3):
        array = np.apply_along_axis(np.convolve, axis, array, kernel / kernel.sum(), "same")
    return array


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize("name", ["round", "rim", "tilted", "ragged"])
@pytest.mark.parametrize("value", [-32768, -3024, -2000, 0, 32767, np.nan, -np.inf])
def test_padding_of_any_value_and_shape_becomes_air(value, name, noise):
    plain, padding = hounsfield_phantom(noise=noise).array, region(name, SHAPE)
    found = assert_same_scale(filled(plain, name, value), filled(plain, name, AIR), padding)
    assert np.abs(found[padding]).max() < 0.05


@pytest.mark.parametrize(
    ("name", "air", "shell", "value"),
    [("round", 9000, 30000, 0), ("ragged", 0, 100, -1024), ("ragged", 0, 1, -5)],
)
def test_padding_is_found_in_other_units(name, air, shell, value):
    plain = (PLAIN - AIR) / 2000 * (shell - air) + air
    assert_same_scale(filled(plain, name, value), filled(plain, name, air), region(name, SHAPE))


@pytest.mark.parametrize("name", ["round", "rim"])
def test_zeros_are_padding_even_where_the_noise_of_air_reaches_zero(name):
    plain = np.clip((hounsfield_phantom(noise=0.1).array - AIR) / 20 + 25, 0, 255).round()
    assert (plain == 0).mean() > 0.003
    found, expected = (normalised(filled(plain, name, value)) for value in (0, 25))
    assert np.median(found - expected) == pytest.approx(0, abs=0.05)


def test_the_air_beside_padding_keeps_its_noise():
    for value in (-3024, AIR):
        assert normalised(filled(PLAIN, "rim", value)).min() < -0.1


def test_one_padding_around_another():
    inner, plain = filled(PLAIN, "round", -3024), filled(PLAIN, "round", AIR)
    spoilt = np.pad(region("round", SHAPE), 4, constant_values=True)
    assert_same_scale(np.pad(inner, 4), np.pad(plain, 4, constant_values=AIR), spoilt)


@pytest.mark.parametrize(("value", "blur"), [(8000, 0), (30000, 0), (1e9, 0), (30000, 0.6)])
def test_metal_does_not_set_the_scale(value, blur):
    metal = region("pin", SHAPE) * value
    metal = smoothed(metal, blur) if blur else metal
    assert_same_scale(PLAIN + metal, PLAIN, metal > 20)


def test_a_saturated_pin_becomes_air_and_a_bead_stays():
    bead = PLAIN.copy()
    bead[15:17, 15:17, 15:17] = 30000
    assert normalised(bead)[15, 15, 15] > 4
    pinned = normalised(filled(PLAIN, "pin", 30000))
    assert np.abs(pinned[region("pin", SHAPE)]).max() < 0.05


@pytest.mark.parametrize("value", [-32768, 32767, 1e12, np.nan, np.inf])
def test_hot_and_dead_voxels_neither_set_the_scale_nor_stay_extreme(value):
    found = assert_same_scale(filled(PLAIN, "specks", value), PLAIN, region("specks", SHAPE), 0.1)
    assert -1 < found.min() < found.max() < 8


@pytest.mark.parametrize("kind", ["clipped air", "masked", "masked tissue", "binary"])
def test_a_constant_background_is_no_padding(kind, rng):
    specimen = hounsfield_phantom(noise=0).array > -700
    array = {
        "clipped air": np.maximum(PLAIN, AIR),
        "masked": np.where(specimen, PLAIN + 2000, 0),
        "masked tissue": np.where(specimen, PLAIN / 50 + rng.normal(50, 10, SHAPE), AIR),
        "binary": specimen,
    }[kind]
    # The outline stays, and nothing but an offset and a factor was applied.
    assert np.corrcoef(normalised(array).ravel(), array.ravel())[0, 1] > 0.999


def nothings(rng):
    flat = [np.full(SHAPE, value) for value in (0, -1000, 3071.3, np.nan)]
    return [*flat, rng.normal(AIR, 20, SHAPE), rng.random((60, 45, 25)), rng.poisson(3, SHAPE)]


def test_flat_and_noisy_scans_show_nothing(rng):
    assert all(prepared(array.astype(np.float32))["nothing"] for array in nothings(rng))


def test_faint_small_and_sparse_specimens_show_something(rng):
    small = np.pad(PLAIN - AIR, 32) + rng.normal(0, 400, (96, 96, 96))
    beads = rng.normal(0, 0.02, SHAPE)
    beads[[5, 16, 25], [20, 8, 14], [9, 22, 15]] = 1
    for array in (hounsfield_phantom(noise=0.7).array, small, beads, PLAIN[::4, ::4, ::4]):
        assert not prepared(array.astype(np.float32))["nothing"]


@pytest.mark.tensorflow
def test_tflite_follows_the_same_rule(rng):
    from ai_edge_litert.interpreter import Interpreter

    function = prepared.get_concrete_function()
    converted = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    run = Interpreter(model_content=converted).get_signature_runner()
    changes = [("round", -3024), ("ragged", 0), ("rim", np.nan), ("pin", 3e4), ("specks", np.inf)]
    for array in [*(filled(PLAIN, *change) for change in changes), *nothings(rng)]:
        values = array.astype(np.float32)
        found, expected = run(values=values), prepared(values)
        assert found["nothing"] == expected["nothing"]
        np.testing.assert_allclose(found["fine"], expected["fine"], atol=0.01)


@pytest.mark.tensorflow
def test_one_process_can_convert_the_rule_twice():
    from keras_landmarks._export.split import Part
    from keras_landmarks._export.tflite.write import convert

    def each_scan(inputs):
        def total(index):
            scan = inputs["scans"][index]
            return tf.reduce_sum(without_padding(scan, scan, 0.01)[0])[None]

        return {"totals": primitives.map_rows(total, tf.shape(inputs["scans"])[0], [1])}

    part = Part(each_scan, {"scans": tf.TensorSpec([None] * 4)})
    assert len(convert(part).main.ops) == len(convert(part).main.ops)
