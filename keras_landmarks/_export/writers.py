"""Each format's writer, as `write(model, path)`."""

from collections.abc import Callable

from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._export.tflite.write import write_tflite

WRITERS: dict[str, Callable[..., None]] = {"saved_model": write_saved_model, "tflite": write_tflite}
