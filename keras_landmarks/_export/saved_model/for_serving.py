"""Finishes a SavedModel export: verifies its bytes signature, and stores warm-up requests.

The requests are a TFRecord file of TensorFlow Serving's `PredictionLog`. Its Python classes come in
a package of their own, so the few fields that we need are written directly.
"""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from keras_landmarks._errors import InputError
from keras_landmarks._export.saved_model.bytes_signature import BYTES_SIGNATURE, BYTES_SUFFIX
from keras_landmarks._export.saved_model.write import DEFAULT_SIGNATURE
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._runtimes.saved_model import for_tensorflow
from keras_landmarks._runtimes.warm_up import blank_at_working_size
from keras_landmarks._tasks.inputs.image_units import read_for

# Both signatures run the same graph, so they differ only in how colour is rounded to grey.
TOLERANCE = 1e-4
EXIF_ROTATE_90 = 6
WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

PREDICT_LOG = 6  # of PredictionLog
REQUEST = 1  # of PredictLog
MODEL_SPEC, INPUTS = 1, 2  # of PredictRequest
SIGNATURE_NAME = 3  # of ModelSpec
KEY, VALUE = 1, 2  # of a map's entry


def prepare_for_serving(path: Path, runtime: Predictor, probe: Arrays) -> None:
    """`runtime` runs the SavedModel at `path`, and has already been verified on `probe`."""
    arrays = {name: np.asarray(probe[name], dtype) for name, (_, dtype) in runtime.inputs.items()}
    requests = [(DEFAULT_SIGNATURE, arrays)]
    if blank := blank_at_working_size(runtime, arrays):
        with suppress(tf.errors.InvalidArgumentError):  # A request that fails stops the server.
            runtime(blank)
            requests.append((DEFAULT_SIGNATURE, blank))
    if BYTES_SIGNATURE in runtime.signatures:
        requests.append((BYTES_SIGNATURE, _check_bytes(runtime, arrays)))
    write_warm_up_requests(path, requests)


def _check_bytes(runtime: Predictor, probe: Arrays) -> Arrays:
    """Checks that a PNG and a sideways JPEG give what `predict` would. Returns that request."""
    (name,) = [name for name, array in probe.items() if array.ndim == 4]
    picture, others = _picture(probe[name][0]), {k: x for k, x in probe.items() if k != name}
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / "probe.png", Path(folder) / "probe.jpg"]
        picture.save(files[0])
        picture.transpose(Image.Transpose.ROTATE_90).save(files[1], exif=exif)
        images = [read_for(runtime, file, name=name) for file in files]
        contents = np.array([file.read_bytes() for file in files], object)
    request = {key: x[:1] for key, x in others.items()} | {name + BYTES_SUFFIX: contents}
    signatures = runtime.signatures
    found = _call(signatures[BYTES_SIGNATURE], request)
    for index, image in enumerate(images):
        batch = np.broadcast_to(image, probe[name].shape).astype(probe[name].dtype)
        for key, wanted in _call(signatures[DEFAULT_SIGNATURE], others | {name: batch}).items():
            rows = np.split(found[key], len(images))[index]
            if not _agree(rows, wanted[: len(rows)]):
                raise InputError(
                    f"When it runs from the bytes of a {files[index].suffix} file, "
                    f"its {key} differ from those for the same image as an array."
                )
    return request


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    limit = TOLERANCE * max(np.nanmax(np.abs(wanted), initial=0), 1)
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, limit, equal_nan=True)


def _picture(image: np.ndarray) -> Image.Image:
    if image.dtype != np.uint8:
        image = np.interp(image, [image.min(), image.max()], [0, 255]).astype(np.uint8)
    return Image.fromarray(image if image.shape[-1] == 3 else image[..., 0])


def _call(signature: Any, inputs: Arrays) -> Arrays:
    outputs = signature(**{name: tf.constant(array) for name, array in inputs.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}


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
