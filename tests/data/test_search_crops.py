import numpy as np
import tensorflow as tf

from keras_landmarks.data.search_crops import READS_MIXED, _mixed


def test_a_stream_goes_on_exactly_and_does_not_cut_what_is_used_up():
    was_cut = []

    def cut(read):
        tf.numpy_function(lambda read: was_cut.append(int(read)), [read], [])
        return {
            "crops": tf.ones((4, 2))
            * tf.cast(4 * read + tf.range(4, dtype="int64"), "float32")[:, None]
        }

    def stream(used, count):
        crops = _mixed(tf.data.Dataset.range(10**6), cut, 4, seed=3, used=used)
        assert crops.element_spec["crops"].shape == [2]
        return next(iter(crops.batch(count)))["crops"]

    unbroken = stream(0, 1200)
    np.testing.assert_array_equal(stream(5, 200), unbroken[5:205])
    was_cut.clear()
    np.testing.assert_array_equal(stream(1000, 200), unbroken[1000:])
    assert min(was_cut) > 250 - 10 * READS_MIXED
