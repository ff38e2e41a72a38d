"""The requests that a server replays before it reports a model as ready.

They are a TFRecord file of TensorFlow Serving's `PredictionLog`. Its Python classes come in a
package of their own, so the few fields that we need are written directly.
"""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from keras_landmarks._tasks.task import Arrays

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
PREDICT_LOG = 6  # of PredictionLog
REQUEST = 1  # of PredictLog
MODEL_SPEC, INPUTS = 1, 2  # of PredictRequest
SIGNATURE_NAME = 3  # of ModelSpec
KEY, VALUE = 1, 2  # of a map's entry


def write_warm_up_requests(saved_model: Path, requests: Mapping[str, Arrays]) -> None:
    """`requests` holds one set of inputs for each signature's name."""
    with tf.io.TFRecordWriter(str(saved_model / WARM_UP_FILE)) as writer:
        for signature, inputs in requests.items():
            request = _field(MODEL_SPEC, _field(SIGNATURE_NAME, signature.encode()))
            for name, array in inputs.items():
                tensor = tf.make_tensor_proto(array).SerializeToString()
                request += _field(INPUTS, _field(KEY, name.encode()) + _field(VALUE, tensor))
            writer.write(_field(PREDICT_LOG, _field(REQUEST, request)))


def _field(number: int, content: bytes) -> bytes:
    """Protocol Buffers' form for text and messages: the tag, then the length, 7 bits at a time."""
    head, length = [number << 3 | 2], len(content)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content
