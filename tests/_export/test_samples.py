import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_landmarks import InputError
from keras_landmarks._export.verify.samples import read_samples
from keras_landmarks._runtimes.keras_model import KerasRuntime
from tests.pose_data import write_coco

IMAGES = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5, 1)


def read(data, shape=(None, None, None, 1), dtype="uint8", **options):
    model = keras.Sequential([keras.Input(batch_shape=shape, dtype=dtype), keras.layers.Identity()])
    samples = read_samples(KerasRuntime(model), data, options)
    return [load()["images"] for load in samples.for_ranges]


def test_every_form_of_data_gives_the_same_examples(tmp_path):
    np.save(tmp_path / "a.npy", IMAGES[..., 0])
    np.savez(tmp_path / "b.npz", IMAGES)
    np.savez(tmp_path / "c.npz", labels=np.zeros(3), images=IMAGES)
    for index, image in enumerate(IMAGES):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{index}.png")
    labelled = tf.data.Dataset.from_tensor_slices((IMAGES, [0, 1, 2])).batch(2)
    forms = [IMAGES * 1.0, list(IMAGES), iter(IMAGES[..., 0]), {"images": IMAGES}, labelled]
    for data in [*forms, tmp_path, *tmp_path.glob("*.np?")]:
        np.testing.assert_array_equal(np.concatenate(read(data)), IMAGES)


def test_examples_are_cut_or_mirrored_to_a_fixed_shape():
    (batch,) = read(IMAGES[:1], (2, 2, 7, 1))
    np.testing.assert_array_equal(batch, [IMAGES[0, 1:3][:, [0, 1, 2, 3, 4, 4, 3]]] * 2)


def test_the_channels_that_predict_would_get_calibrate(tmp_path):
    Image.fromarray(np.concatenate(IMAGES, axis=2)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, channels="2"), [IMAGES[1:2]])


def test_a_data_set_calibrates_on_its_training_part(tmp_path):
    write_coco(tmp_path, "train", 3)
    write_coco(tmp_path, "val", 2)
    assert len(read(tmp_path, (None, None, None, 3))) == 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (IMAGES / 255, "do not fit images, which is uint8"),
        (np.zeros((2, 4, 5, 3)), r"examples of shape \(4, 5, 3"),
        ({"a": IMAGES, "b": IMAGES}, r"must have the arrays \['images'\]"),
        ([], "holds no example"),
        (["a.png"], "type <U5"),
        ("missing.npy", "does not exist"),
        ("pickled.npy", "no plain NumPy arrays"),
        (".", "holds no images"),
    ],
)
def test_unfit_data_is_named(data, cause, tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / data if isinstance(data, str) else data)
