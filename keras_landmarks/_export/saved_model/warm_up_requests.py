"""The requests that a server replays before it reports a model as ready.

They are a TFRecord file of TensorFlow Serving's `PredictionLog`. Its Python classes come in a
package of their own, so the few fields that we need are written directly.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_landmarks._runtimes.tensorflow_files import for_tensorflow
from keras_landmarks._tasks.task import Arrays, Predictor

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
WORKING_SIDE = 512

PREDICT_LOG = 6  # of PredictionLog
REQUEST = 1  # of PredictLog
MODEL_SPEC, INPUTS = 1, 2  # of PredictRequest
SIGNATURE_NAME = 3  # of ModelSpec
KEY, VALUE = 1, 2  # of a map's entry


def blank_at_working_size(predictor: Predictor, probe: Arrays) -> Arrays | None:
    """The probe with large black images, if a model's 2D sizes are free.

    On a small probe alone, the first real image would still wait for fresh memory.
    """
    blank = {
        name: np.zeros((len(probe[name]), WORKING_SIDE, WORKING_SIDE, probe[name].shape[3]), dtype)
        for name, (shape, dtype) in predictor.inputs.items()
        if len(shape) == 4 and shape[1:3] == (None, None)
    }
    return probe | blank if blank else None


def write_warm_up_requests(saved_model: Path, requests: list[tuple[str, Arrays]]) -> None:
    """Each request is a signature's name and its inputs."""
    with (
        for_tensorflow(saved_model) as folder,
        tf.io.TFRecordWriter(f"{folder}/{WARM_UP_FILE}") as writer,
    ):
        for signature, inputs in requests:
            request = _field(MODEL_SPEC, _field(SIGNATURE_NAME, signature.encode()))
            for name, array in inputs.items():
                # One value stands for a tensor that is full of it.
                values = array if array.any() else array.flat[0]
                tensor = tf.make_tensor_proto(values, shape=array.shape).SerializeToString()
                request += _field(INPUTS, _field(KEY, name.encode()) + _field(VALUE, tensor))
            writer.write(_field(PREDICT_LOG, _field(REQUEST, request)))


def _field(number: int, content: bytes) -> bytes:
    """Protocol Buffers' form for text and messages: the tag, then the length, 7 bits at a time."""
    head, length = [number << 3 | 2], len(content)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content
