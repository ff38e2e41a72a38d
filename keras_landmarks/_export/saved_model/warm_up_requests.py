"""The requests that a server replays before it reports a model as ready.

They are a TFRecord file of TensorFlow Serving's `PredictionLog`. Its Python classes come in a
package of their own, so the few fields that we need are written directly.
"""

from pathlib import Path

import tensorflow as tf

from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._runtimes.tensorflow_files import for_tensorflow

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

PREDICT_LOG = 6  # of PredictionLog
REQUEST = 1  # of PredictLog
MODEL_SPEC, INPUTS = 1, 2  # of PredictRequest
SIGNATURE_NAME = 3  # of ModelSpec
KEY, VALUE = 1, 2  # of a map's entry


def write_warm_up_requests(saved_model: Path, requests: list[tuple[str, Arrays]]) -> None:
    """Each request is a signature's name and its inputs."""
    with (
        for_tensorflow(saved_model) as folder,
        tf.io.TFRecordWriter(f"{folder}/{WARM_UP_FILE}") as writer,
    ):
        for signature, inputs in requests:
            request = _field(MODEL_SPEC, _field(SIGNATURE_NAME, signature.encode()))
            for name, array in inputs.items():
                # A TensorProto repeats a single value to fill its shape, which keeps zeros small.
                values = array if array.any() else array.flat[0]
                tensor = tf.make_tensor_proto(values, shape=array.shape).SerializeToString()
                request += _field(INPUTS, _field(KEY, name.encode()) + _field(VALUE, tensor))
            writer.write(_field(PREDICT_LOG, _field(REQUEST, request)))


def _field(number: int, content: bytes) -> bytes:
    """Encodes a protobuf string or message field: its tag, its length as a varint, its bytes."""
    head, length = [number << 3 | 2], len(content)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content
