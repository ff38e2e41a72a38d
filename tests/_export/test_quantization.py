import keras
import numpy as np
import pytest
from keras import layers

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.verify.compare import measure_drift
from keras_landmarks._runtimes.tflite import TFLiteRuntime
from keras_landmarks._tasks.registry import TASKS
from keras_landmarks.layers import PlanarConv, ResidualBlock, YoloPoseNMS
from keras_landmarks.models import SlidingWindow
from tests.exported import convolutions_in_int8


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


COMPARISONS = [task.comparison for task in TASKS.values()]


def test_a_score_beside_a_large_coordinate_survives_int8(rng, tmp_path):
    images = keras.Input((8, 8, 3))
    features = layers.Conv2D(16, 3, activation="relu")(images)
    features = layers.Conv2D(16, 6, activation="relu")(features)
    head = layers.Conv2D(8, 1)
    raw = layers.Reshape((1, 8))(head(features))
    head.set_weights([head.kernel * 0.01, np.array([640, 320, 100, 200, 0.9, 640, 300, 0.8])])
    model = keras.Model(images, YoloPoseNMS(1, channels_first=False, max_detections=2)(raw))
    data = rng.random((12, 8, 8, 3), "f")
    keras_landmarks.export(model, tmp_path / "model.tflite", quantize="int8", data=data[1:])
    assert convolutions_in_int8(tmp_path / "model.tflite")[0] == [True, True, False]
    found = TFLiteRuntime(tmp_path / "model.tflite")({"images": data[:1]})
    assert found["scores"][0, 0] == pytest.approx(0.9, abs=0.02)
    np.testing.assert_allclose(found["keypoints"][0, 0, 0], [640, 300, 0.8], atol=0.02)


@pytest.fixture(scope="module")
def unet():
    keras.utils.set_random_seed(0)
    images = keras.Input((None, None, None, 1))
    skip = layers.Conv3D(16, 3, padding="same", activation="relu")(images)
    low = layers.Conv3D(48, 3, padding="same")(layers.MaxPooling3D()(skip))
    low = layers.ReLU()(layers.BatchNormalization()(low))
    low = layers.Add()([low, layers.Conv3D(48, 3, padding="same", activation="gelu")(low)])
    joined = layers.Concatenate()([skip, layers.Conv3DTranspose(16, 2, 2)(low)])
    joined = layers.Conv3D(16, 3, padding="same", dilation_rate=2, activation="relu")(joined)
    return keras.Model(images, layers.Conv3D(2, 1)(joined))


def test_a_users_3d_unet_shrinks_and_stays_close(unet, rng, tmp_path):
    data = rng.normal(size=(7, 8, 12, 10)).astype("f")
    np.save(tmp_path / "data.npy", data[1:])
    sizes = {}
    for quantize, error in [(None, 1e-5), ("float16", 0.005), ("int8", 0.1)]:
        path = tmp_path / f"{quantize}.tflite"
        done = keras_landmarks.export(unet, path, quantize=quantize, data=tmp_path / "data.npy")
        sizes[quantize] = done.megabytes
        assert bool(done.drift) == bool(quantize)
        volume = data[:1, :6, ..., None]
        found, wanted = TFLiteRuntime(path)({"images": volume})["probabilities"], unet(volume)
        assert np.std(found - wanted) < error * np.std(wanted)
    assert sizes["float16"] < 0.55 * sizes[None]
    assert sizes["int8"] < 0.35 * sizes[None]
    assert convolutions_in_int8(path) == [[True] * 4 + [False]]


def test_a_mixed_precision_model_of_many_2d_layers_is_quantised(rng, tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        stack = [
            layers.SeparableConv2D(16, 3, activation="relu6"),
            layers.UpSampling2D(interpolation="bilinear"),
            PlanarConv(16, 3, dilation_rate=2),
            layers.AveragePooling2D(2),
            layers.Conv2DTranspose(16, 3, activation="swish"),
            ResidualBlock(16, strides=2),
            layers.UpSampling2D(),
            layers.Conv2D(32, 1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(64, "relu"),
            layers.Dense(20),
        ]
        model = keras.Sequential([keras.Input((None, None, 3)), *stack])
    finally:
        keras.config.set_dtype_policy("float32")
    data = rng.normal(size=(8, 12, 14, 3)) + rng.normal(size=(8, 1, 1, 3))
    keras_landmarks.export(model, tmp_path / "model.tflite", quantize="int8", data=data)
    assert all(convolutions_in_int8(tmp_path / "model.tflite")[0])
    found = TFLiteRuntime(tmp_path / "model.tflite")({"images": data})["probabilities"]
    assert np.std(found - np.asarray(model(data))) < 0.1 * np.std(found)


def test_a_network_in_a_loop_is_calibrated_on_every_turn(rng, tmp_path):
    stack = [layers.Conv2D(8, 3, activation="relu"), layers.Flatten(), layers.Dense(2)]
    model = SlidingWindow(keras.Sequential([keras.Input((5, 5, 1)), *stack]), batch_size=16)
    images = rng.random((1, 24, 16, 1), "f")
    images[:, 10:13] *= 4  # Neither the first turn nor the last sees these rows.
    keras_landmarks.export(model, tmp_path / "model.tflite", quantize="int8", data=images)
    main, *loops = convolutions_in_int8(tmp_path / "model.tflite")
    assert not main
    assert [True] in loops
    found = TFLiteRuntime(tmp_path / "model.tflite")({"images": images})["probabilities"]
    np.testing.assert_allclose(found, model(images), atol=0.03 * np.abs(found).max())


def test_an_export_that_int8_breaks_is_refused(rng, tmp_path):
    # The second channel is lost in the first one's steps, and it alone reaches the output.
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(2, 1), layers.Conv2D(1, 1)])
    kernels = np.reshape([1000, 1], (1, 1, 1, 2)), np.reshape([0, 1], (1, 1, 2, 1))
    model.set_weights([kernels[0], np.zeros(2), kernels[1], np.zeros(1)])
    with pytest.raises(InputError, match=r"differ too much.*mean difference of probabilities"):
        keras_landmarks.export(
            model, tmp_path / "model.tflite", quantize="int8", data=rng.random((4, 8, 8, 1))
        )
    assert not list(tmp_path.iterdir())


def broken(actual, expected):
    return [
        drift.label for drift in measure_drift([(actual, expected)], COMPARISONS) if drift.is_broken
    ]


def test_detections_are_matched_by_place_and_judged_in_pixels():
    boxes = np.array([[[0, 0, 40, 30], [100, 0, 140, 30], [200, 0, 240, 30]]], "f")
    expected = {
        "boxes": boxes,
        "scores": np.array([[0.9, 0.89, 0.3]]),
        "classes": np.zeros((1, 3), int),
        "keypoints": boxes[:, :, None, :3],
        "num_detections": np.array([3]),
    }
    swapped = {key: x[:, [1, 0, 2]] if x.ndim > 1 else x - 1 for key, x in expected.items()}
    figures = {
        drift.label: drift.value for drift in measure_drift([(swapped, expected)], COMPARISONS)
    }
    assert figures["objects no longer found (%)"] == pytest.approx(100 / 3)
    assert figures["largest difference of a keypoint (pixels)"] == 0
    assert not broken(swapped, expected)
    moved = expected | {"keypoints": expected["keypoints"] + 4}
    assert broken(moved, expected) == ["median difference of a keypoint (pixels)"]
    empty = expected | {"num_detections": np.array([0])}
    assert broken(empty, expected) == ["objects no longer found (%)"]


def test_points_are_judged_where_keras_found_them():
    expected = {"points": np.zeros((1, 4, 3)), "found": np.array([[True, True, True, False]])}
    shifts = np.array([0.1, 0.1, 30, 90])[:, None] * [1, 0, 0]
    drifts = measure_drift([(expected | {"points": shifts[None]}, expected)], COMPARISONS)
    assert [(x.value, x.is_broken) for x in drifts] == [(0, False), (0.1, False), (30, False)]
    assert broken(expected | {"points": np.ones((1, 4, 3))}, expected)
    assert broken(expected | {"points": np.full((1, 4, 3), np.nan)}, expected)
