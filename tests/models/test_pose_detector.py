import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_landmarks.models._pose_network import light_backbone
from keras_landmarks.models.pose_detector import PoseDetector
from keras_landmarks.models.resnet import resnet
from tests.layer_check import assert_same, every_runtime
from tests.pose_data import draw_scene

STEPS = 300


def doubled(images):
    return images.repeat(2, axis=-2).repeat(2, axis=-3)


def batches(rng):
    """At twice the working size, so that labels must follow the letterbox."""
    while True:
        images, labels = [], {"boxes": [], "keypoints": [], "classes": []}
        for count in (2, 2, 1, 0):
            pixels, boxes, keypoints, classes = draw_scene(rng, count)
            images.append(doubled(pixels))
            for key, values in zip(labels, (2 * boxes, 2 * keypoints, classes), strict=True):
                labels[key].append(np.concatenate([values, np.zeros((2, *values.shape[1:]))])[:2])
        yield np.array(images), {key: np.float32(values) for key, values in labels.items()}


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    model = PoseDetector(
        3,
        num_classes=2,
        image_size=96,
        object_size=24,
        backbone=light_backbone((16, 24), (0, 1)),
        width=24,
        max_detections=5,
        score_threshold=0.4,
        metadata={"names": ["a", "b", "c"]},
    )
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, STEPS)))
    data = batches(np.random.default_rng(0))
    history = model.fit(
        data, shuffle=False, steps_per_epoch=STEPS, validation_data=next(data), verbose=0
    )
    assert np.isfinite(history.history["val_loss"]).all()
    return model


@pytest.fixture(scope="module")
def runtimes(model, tmp_path_factory):
    return every_runtime(model, tmp_path_factory.mktemp("pose"))


def test_fit_learns_objects_classes_and_keypoints_in_the_images_own_pixels(runtimes):
    pixels, boxes, keypoints, classes = draw_scene(np.random.default_rng(7), 2)
    for image, zoom in ((pixels, 1), (doubled(pixels), 2), (pixels[:57], 1)):
        found = runtimes["keras"]({"images": image[None]})
        assert found["num_detections"].tolist() == [2]
        order = np.abs(found["boxes"][0, :2, 0] / zoom - boxes[:, :1]).argmin(axis=1)
        assert found["classes"][0, order].tolist() == classes.tolist()
        np.testing.assert_allclose(found["boxes"][0, order] / zoom, boxes, atol=4)
        np.testing.assert_allclose(found["keypoints"][0, order, :, :2] / zoom, keypoints, atol=1.5)
        assert not found["keypoints"][0, 2:].any()


def test_every_runtime_agrees_on_any_batch_and_size(runtimes, rng):
    images = np.array([draw_scene(rng, count)[0] for count in (2, 0, 1, 2)])
    assert runtimes["keras"]({"images": images})["num_detections"].tolist() == [2, 0, 1, 2]
    for batch in (images, doubled(images[:1, :61, :95]), images[:1, :1, :3]):
        expected = runtimes["keras"]({"images": batch})
        for name, runtime in runtimes.items():
            assert_same(runtime({"images": batch}), expected, atol=0.01, where=name)
            shown = {"image_size": [96, 96], "score_threshold": 0.4}
            assert runtime.metadata == {"names": ["a", "b", "c"], **shown}


def test_with_options_keeps_the_weights(model, runtimes, rng):
    images = draw_scene(rng, 2)[0][None]
    best = runtimes["keras"]({"images": images})["keypoints"][:, :1]
    np.testing.assert_allclose(
        model.with_options(max_detections=1)(images)["keypoints"], best, atol=1e-3
    )


def test_a_reloaded_model_goes_on_training(model, tmp_path, rng):
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert np.isfinite(reloaded.train_on_batch(*next(batches(rng))))
    assert int(reloaded.optimizer.iterations) == STEPS + 1


def test_a_backbone_with_other_strides_is_refused():
    with pytest.raises(ValueError, match=r"Received strides: \[2, 4\]"):
        PoseDetector(3, backbone=resnet(widths=(4, 4), blocks=1, stride=(2, 4)))


def test_mixed_precision_trains_and_decodes_in_float32(rng):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = PoseDetector(
            3, num_classes=2, image_size=32, backbone=light_backbone((8, 8), (0, 1)), width=8
        )
    finally:
        keras.config.set_dtype_policy("float32")
    images, labels = next(batches(rng))
    assert model(images)["keypoints"].dtype == tf.float32
    assert np.isfinite(model.network_loss(images, labels, training=True))
