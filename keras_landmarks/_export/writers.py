"""SavedModel and builtin-only TFLite, each with the model's metadata inside."""

import re
import tempfile
import zipfile
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from keras_landmarks._errors import InputError
from keras_landmarks._export.saved_model import write_saved_model
from keras_landmarks._export.signature import (
    METADATA_FILE,
    SAVED_MODEL_METADATA,
)


def write_tflite(model: keras.Model, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, Path(folder))
        convert_to_tflite(Path(folder), path)


def convert_to_tflite(saved_model: Path, path: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        path.write_bytes(converter.convert())
    except ConverterError as error:
        operations = ", ".join(sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))))
        cause = f"TFLite has no builtin op for {operations}" if operations else str(error)[:500]
        raise InputError(f"{path.name} cannot be written: {cause}.") from error
    # A zip archive after the flatbuffer is TFLite's own way to carry associated files.
    with zipfile.ZipFile(path, "a") as archive:
        metadata = (saved_model / SAVED_MODEL_METADATA).read_bytes()
        archive.writestr(zipfile.ZipInfo(METADATA_FILE), metadata)


WRITERS = {"saved_model": write_saved_model, "tflite": write_tflite}
