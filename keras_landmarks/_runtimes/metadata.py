"""What a model says about itself, and the JSON file in which an export carries that."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from keras_landmarks._input_range import INPUT_RANGE, states_units

METADATA_FILE = "keras_landmarks.json"
SAVED_MODEL_METADATA = f"assets.extra/{METADATA_FILE}"
ONNX_METADATA_KEY = "keras_landmarks"
METADATA_FORMAT = 1
#: The names of the tensors that a static network only hands to its decoder start with this.
HANDED = "raw"

#: Maps a tensor's name to its shape, with None for a free size, and its dtype.
Described = dict[str, tuple[tuple[int | None, ...], np.dtype]]


class Metadata(TypedDict, total=False):
    """The keys that any model may have. Each task adds its own in a subclass."""

    #: The task, and what the model takes: "scan" or "image". `train` states both. A user's own
    #: model and a file of format 1 do not, so their outputs and shapes decide.
    task: str
    input: str
    #: The fingerprints of the examples that it was trained on, joined into one string.
    trained_on: str
    #: A float model has one of these three: the values that it expects for black and white, a
    #: flag that it scales a file's values itself, or the range of its training images.
    input_range: list[float]
    stored_values: bool
    intensity_range: list[float]
    #: Whether its channels are separate stains, and not grey or RGB.
    stains: bool
    #: These two are read from its layers, if it has exactly one `Letterbox` or NMS layer.
    image_size: list[int]
    score_threshold: float
    #: The patch of a dense model, and how it pads an image.
    patch_size: list[int]
    padding: str


def float_image(inputs: Described) -> str | None:
    """Returns the name of the only 2D or 3D image input, if it is float and not a scan."""
    images = [name for name, (shape, _) in inputs.items() if len(shape) > 3]
    if len(images) != 1 or "affine" in inputs or inputs[images[0]][1].kind != "f":
        return None
    return images[0]


def lacks_units(metadata: Mapping[str, Any], inputs: Described) -> bool:
    """Whether the model takes a float image, and nothing says which range it expects."""
    return float_image(inputs) is not None and not states_units(metadata)


def stored_metadata(metadata: Mapping[str, Any], inputs: Described) -> dict[str, Any]:
    """Stores an unknown range as null, unlike exports of version 0.1.0, which lack the key."""
    unknown = {INPUT_RANGE: None} if lacks_units(metadata, inputs) else {}
    return {"format": METADATA_FORMAT, **metadata, **unknown}


def decoder_path(network: Path) -> Path:
    """Returns the path of the decoder that belongs to a static TFLite network."""
    return network.with_suffix(".decoder.tflite")
