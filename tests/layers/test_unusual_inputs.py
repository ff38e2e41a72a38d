"""An empty batch, numbers from NumPy, and values that are not finite."""

import keras
import numpy as np
import pytest

from keras_landmarks import layers
from keras_landmarks.metrics import MeanDistance
from keras_landmarks.models import PoseDetector, VoteLandmarker, resnet, unet
from tests.backends import BACKEND, to_numpy
from tests.layer_check import assert_same


@pytest.fixture(scope="module")
def models():
    """Every size comes from NumPy, as `labels.max() + 1` does."""
    one, two, four = np.array([1, 2, 4])
    widths = np.array([4, 4])
    stages = resnet(widths=widths, blocks=one, stem_stride=4, stride=np.array([4, 8]))
    features = unet((None, None, 3), widths=widths, blocks=one)
    images = keras.Input((None, None, 3))
    canvas = layers.Letterbox(four, multiple=two)(images)["images"]
    head = layers.FullyConvHead(two, one, hidden_units=widths)
    return {
        "pose": PoseDetector(two, image_size=four * 4, width=four, backbone=stages),
        "votes": VoteLandmarker(features, two, radius=np.float32(3), stride=two),
        "plain": keras.Model(images, head(layers.ResidualBlock(four)(canvas))),
    }


@pytest.mark.parametrize("name", ["pose", "votes", "plain"])
def test_numpy_numbers_survive_saving(name, models, rng, tmp_path):
    models[name].save(tmp_path / "model.keras")
    images = rng.integers(0, 256, (1, 8, 8, 3), "uint8")
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(images), models[name](images), 0)


@pytest.mark.parametrize("name", ["pose", "votes"])
def test_an_empty_batch_gives_empty_results(name, models):
    runs = [models[name]]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        if tf.nn.conv2d(tf.zeros((0, 8, 8, 3)), tf.zeros((1, 1, 3, 4)), 1, "SAME").shape[-1] != 4:
            pytest.skip("with oneDNN, TensorFlow's own convolution mis-shapes an empty batch")
        spec = tf.TensorSpec((None, None, None, 3), "uint8")
        runs.append(tf.function(models[name], input_signature=[spec], autograph=False))
    for run in runs:
        assert {len(x) for x in run(np.zeros((0, 8, 8, 3), "uint8")).values()} == {0}


def test_a_spacing_from_numpy_survives_saving():
    config = keras.metrics.serialize(MeanDistance(spacing=np.array([3.0, 4.0])))
    assert keras.metrics.deserialize(config)(np.zeros((1, 1, 2)), np.ones((1, 1, 2))) == 5


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_points_stay_finite(bad):
    values = np.full((1, 5, 6, 2), bad)
    votes = {"probabilities": values, "offsets": np.zeros((1, 5, 6, 4))}
    for found in (layers.VotePeaks()(values), layers.VoteDecode(radius=2)(votes)):
        assert all(np.isfinite(x).all() for x in to_numpy(found).values())
