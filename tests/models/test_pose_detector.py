import keras
import numpy as np
import pytest

from keras_landmarks.models._pose_network import light_backbone
from keras_landmarks.models.pose_detector import PoseDetector
from keras_landmarks.models.resnet import resnet
from tests.backends import BACKEND, to_numpy
from tests.layer_check import assert_same, every_runtime
from tests.model_check import check_model

STEPS = 300
CORNERS = {-10: (255, 0, 0), 8 - 6j: (0, 255, 0), 8 + 6j: (0, 255, 0)}


def draw_scene(rng, count):
    """Pixels, boxes, keypoints and classes of up to two white or black discs with three dots."""
    pixels = np.full((64, 96, 3), (20.0, 40, 90))
    grid = np.arange(96) + 0.5 + 1j * (np.arange(64)[:, None] + 0.5)
    centres = rng.permutation([24 + 32j, 72 + 32j])[:count]
    centres += rng.uniform(-7, 7, (count, 2)) @ [1, 1j]
    points = centres[:, None] + list(CORNERS) * np.exp(1j * rng.uniform(-0.4, 0.4, (count, 1)))
    classes = rng.integers(2, size=count)
    for centre, corners, label in zip(centres, points, classes, strict=True):
        colours = [255 * (1 - label), *CORNERS.values()]
        for middle, radius, colour in zip([centre, *corners], (7, 3, 3, 3), colours, strict=True):
            pixels += np.clip(radius - np.abs(grid - middle), 0, 1)[..., None] * (colour - pixels)
    keypoints = np.stack([points.real, points.imag], -1)
    boxes = np.hstack([keypoints.min(1) - 4, keypoints.max(1) + 4])
    return pixels.round().astype("uint8"), boxes, keypoints, classes


def doubled(images):
    return images.repeat(2, axis=-2).repeat(2, axis=-3)


def scenes(rng, counts):
    """At twice the working size, so that labels must follow the letterbox. They are ragged."""
    images, boxes, keypoints, classes = zip(*[draw_scene(rng, n) for n in counts], strict=True)
    labels = {"boxes": [2 * x for x in boxes], "keypoints": [2 * x for x in keypoints]}
    return doubled(np.array(images)), {**labels, "classes": list(classes)}


def tiny(**options):
    backbone = light_backbone((8, 8), (0, 1))
    return PoseDetector(3, image_size=32, backbone=backbone, width=8, max_detections=4, **options)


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
    rng = np.random.default_rng(0)
    images, labels = scenes(rng, [2, 2, 1, 0] * (STEPS // 2))
    held_out = scenes(rng, [2, 2, 1, 0])
    history = model.fit(images, labels, 4, 2, shuffle=False, validation_data=held_out, verbose=0)
    assert np.isfinite(history.history["val_loss"]).all()
    return model


@pytest.fixture(scope="module")
def runtimes(model, tmp_path_factory):
    return every_runtime(model, tmp_path_factory.mktemp("pose"))


def test_passes_the_model_check(rng, tmp_path):
    images, labels = scenes(rng, [2, 2, 2])
    labels = {key: np.float32(values) for key, values in labels.items()}
    options = {"num_classes": 2, "score_threshold": 0.0, "metadata": {"names": ["a", "b", "c"]}}
    check_model(lambda: tiny(label_offset=True, **options), images, labels, tmp_path)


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
    if BACKEND == "tensorflow":
        shown = {"names": ["a", "b", "c"], "image_size": [96, 96], "score_threshold": 0.4}
        assert all(runtime.metadata == shown for runtime in runtimes.values())


def test_with_options_keeps_the_weights(model, runtimes, rng):
    images = draw_scene(rng, 2)[0][None]
    best = runtimes["keras"]({"images": images})["keypoints"][:, :1]
    np.testing.assert_allclose(
        model.with_options(max_detections=1).predict_on_batch(images)["keypoints"], best, atol=1e-3
    )


def test_a_reloaded_model_goes_on_training(model, tmp_path, rng):
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert np.isfinite(reloaded.train_on_batch(*scenes(rng, [2, 0])))
    assert int(reloaded.optimizer.iterations.numpy()) == STEPS + 1


def test_a_backbone_with_other_strides_is_refused():
    with pytest.raises(ValueError, match=r"Received strides: \[2, 4\]"):
        PoseDetector(3, backbone=resnet(widths=(4, 4), blocks=1, stride=(2, 4)))


def test_a_class_beyond_the_models_is_refused_also_when_compiled(rng):
    model, (images, labels) = tiny(), scenes(rng, [1])
    model.compile()
    with pytest.raises(ValueError, match=r"class is too large.*num_classes=1"):
        model.fit(images, {**labels, "classes": np.ones((1, 1))})


@pytest.mark.tensorflow
def test_ragged_batches_of_a_dataset_are_padded(model, rng):
    import tensorflow as tf

    images, labels = scenes(rng, [2, 0, 1, 1])
    ragged = {
        key: tf.RaggedTensor.from_row_lengths(np.concatenate(rows), [2, 0, 1, 1])
        for key, rows in labels.items()
    }
    dataset = tf.data.Dataset.from_tensors((images, ragged))
    expected = model.evaluate(images, labels, verbose=0)
    assert model.evaluate(dataset, verbose=0) == pytest.approx(expected, rel=1e-5)


def test_mixed_precision_trains_and_decodes_in_float32(rng):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = tiny(num_classes=2)
    finally:
        keras.config.set_dtype_policy("float32")
    images, labels = scenes(rng, [2, 0])
    assert model.predict_on_batch(images)["keypoints"].dtype == np.float32
    model.compile()
    assert np.isfinite(model.train_on_batch(images, labels))


def test_the_label_offset_moves_the_results_and_turns_with_the_training_image(rng, tmp_path):
    images, labels = scenes(rng, [2, 2])
    labels = {key: np.float32(labels[key]) for key in ("boxes", "keypoints")}
    model = tiny(label_offset=True, score_threshold=0.0)
    before, loss = to_numpy(model(images)["keypoints"]), model.network_loss(images, labels, False)
    model.network.get_layer("pose_head").shift.assign([1.0, 0.0])
    # The images have six times the network's pixels.
    for run in every_runtime(model, tmp_path).values():
        moved = (run({"images": images})["keypoints"] - before)[:, 0]
        np.testing.assert_allclose(moved, 0 * moved + [6, 0, 0], atol=1e-2)
    turned = {key: x + np.resize(np.float32([0, 6]), x.shape[-1]) for key, x in labels.items()}
    turned["axes"] = np.float32([[[0, -1], [1, 0]]] * 2)
    assert to_numpy(model.network_loss(images, turned, False)) == pytest.approx(
        to_numpy(loss), 1e-4
    )
