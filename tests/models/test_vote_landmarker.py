import keras
import numpy as np
import pytest

from keras_landmarks.metrics import SuccessRate
from keras_landmarks.models import VoteLandmarker, resnet, unet
from tests.backends import BACKEND
from tests.layer_check import assert_same, every_runtime
from tests.model_check import check_model


def spots(count, shape, rng):
    points = rng.uniform(4, np.array(shape) - 5, (count, 1, len(shape)))
    pixels = np.stack(np.indices(shape), -1)
    squares = np.sum((pixels - points.reshape(count, *[1] * len(shape), -1)) ** 2, -1)
    return np.exp(-squares / 12)[..., None].astype("float32"), points.astype("float32")


def learner():
    keras.utils.set_random_seed(0)
    model = VoteLandmarker(unet((None, None, 1), widths=(12, 16), blocks=0), 1, radius=4)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 300)))
    return model


def test_passes_the_model_check(rng, tmp_path):
    images, points = spots(3, (12, 14), rng)
    check_model(
        lambda: VoteLandmarker(unet((None, None, 1), widths=(4, 4), blocks=0), 2, radius=4),
        images,
        {"points": np.concatenate([points, points + 1], 1)},
        tmp_path,
    )


def test_learns_from_arrays_goes_on_after_reloading_and_exports(rng, tmp_path):
    model, (seen, labels) = learner(), spots(1200, (20, 20), rng)
    images, points = spots(8, (27, 34), rng)
    held_out = images, {"points": points}
    history = model.fit(seen, {"points": labels}, batch_size=4, validation_data=held_out, verbose=0)
    assert history.history["val_mean_distance"][0] < 0.4

    runtimes = every_runtime(model, tmp_path)
    assert BACKEND != "tensorflow" or list(runtimes["tflite"].inputs) == ["images"]
    for batch in (images, images[:1, 2:]):
        expected = model.predict_on_batch(batch)
        for name, runtime in runtimes.items():
            assert_same(runtime({"images": batch}), expected, 1e-3, where=name)
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, reloaded):
        each.fit(seen[:4], {"points": labels[:4]}, batch_size=4, verbose=0)
    assert int(reloaded.optimizer.iterations.numpy()) == 301
    for found, wanted in zip(reloaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.tensorflow
def test_learns_from_augmented_crops(rng):
    from keras_landmarks.data import Augmentation, landmark_crops

    dataset = landmark_crops(
        *spots(20, (24, 24), rng), crop_size=(20, 20), augmentation=Augmentation(noise=0)
    )
    images, points = spots(8, (27, 34), rng)
    history = learner().fit(
        dataset, steps_per_epoch=300, validation_data=(images, {"points": points}), verbose=0
    )
    assert history.history["val_mean_distance"][0] < 0.4


def test_trains_in_3d_with_its_defaults_and_with_given_metrics(rng):
    model = VoteLandmarker(unet(widths=(4, 8), blocks=0, stride=1), 1, radius=3)
    model.compile(metrics=[SuccessRate(100)])
    images, points = spots(2, (10, 11, 13), rng)
    batch = {"images": images}, {"points": points}
    history = model.fit(
        *batch, epochs=3, validation_data=batch, validation_freq=3, verbose=0
    ).history
    assert history["loss"][-1] < history["loss"][0]
    assert history["val_success_rate"] == [1]


def test_reads_the_stride_of_any_backbone():
    pooled = keras.Sequential([keras.Input((30, 30, 1)), keras.layers.MaxPooling2D(4)])
    assert VoteLandmarker(pooled, 2, radius=8).stride == 4
    assert VoteLandmarker(unet(stride=8), 2, radius=8).stride == 8
    assert VoteLandmarker(resnet((None, None, 3)), 2, radius=16).stride == 8
    cropping = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(2, 9)])
    with pytest.raises(ValueError, match="one whole stride"):
        VoteLandmarker(cropping, 2, radius=8)


def test_a_sequential_backbone_reloads(tmp_path, rng):
    stack = [keras.Input((None, None, 1)), keras.layers.Conv2D(4, 2, strides=2, padding="same")]
    model = VoteLandmarker(keras.Sequential(stack), 2, radius=4)
    model.save(tmp_path / "model.keras")
    images = rng.random((1, 12, 10, 1), "float32")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_same(reloaded.predict_on_batch(images), model.predict_on_batch(images), 0)
