"""The layers that go before and after a YOLO-pose network, to make a detector of it."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.letterbox import height_and_width, place
from keras_landmarks._ops.candidates import YoloLayout
from keras_landmarks._runtimes.keras_model import metadata_of
from keras_landmarks._yolo.network import Network, inputs_like
from keras_landmarks.layers import Letterbox
from keras_landmarks.layers._base import Float32Layer

Size = tuple[int, int]
Named = dict[str, keras.KerasTensor]


def canvas_size_of(network: Network, given: int | Sequence[int] | None) -> Size | None:
    height, width = own = network.image_size
    if given is None:
        return (height, width) if height and width else network.metadata.imgsz
    try:
        size = height_and_width(given, "--input-shape")
    except ValueError as error:
        raise InputError(str(error)) from error
    if not tf.TensorShape(own).is_compatible_with(size):
        raise InputError(f"{network.label} takes images of {own}. Received --input-shape: {size}")
    return size


def required_size(size: Size | None, network: Network, purpose: str) -> Size:
    if size is None:
        raise InputError(
            f"{purpose} need the size of the network's input, which {network.label} leaves open. "
            "Give --input-shape H,W."
        )
    return size


def before_network(
    network: Network, canvas_size: Size | None, pixel_max: float | None
) -> tuple[Named, Named, Named | None]:
    """Returns the detector's inputs, the network's inputs, and the canvas if there is one."""
    if canvas_size is None:
        inputs = inputs_like(network.inputs)
        return inputs, inputs, None
    spec = network.image
    if spec is None:
        shapes = [tuple(x.shape) for x in network.inputs.values()]
        raise InputError(f"--letterbox needs one image input. {network.label} takes: {shapes}")
    channels = spec.shape[1 if network.takes_planes else 3]
    images = keras.Input((None, None, channels), spec.shape[0], "uint8", name="images")
    canvas = Letterbox(canvas_size)(images)
    black, white = (0, pixel_max) if pixel_max else network.pixel_range
    to_range = keras.layers.Rescaling(
        (white - black) / 255, black, dtype="float32", name="pixel_range"
    )
    pixels = to_range(canvas["images"])
    if network.takes_planes:
        pixels = keras.ops.transpose(pixels, (0, 3, 1, 2))
    if spec.dtype.is_integer:
        pixels = keras.ops.round(pixels)
    if spec.dtype != tf.float32:
        pixels = keras.ops.cast(pixels, spec.dtype.name)
    return {"images": images}, dict.fromkeys(network.inputs, pixels), canvas


def after_tflite(
    network: Network, name: str, canvas_size: Size | None
) -> tuple[Named, keras.KerasTensor, Named | None]:
    """Returns the decoder's inputs, the raw output in floats, and the canvas if there is one."""
    inputs = inputs_like({"raw": network.outputs[name]})
    raw = inputs["raw"]
    if name in network.quantization:
        scale, zero = network.quantization[name]
        raw = keras.layers.Rescaling(scale, -zero * scale, dtype="float32")(raw)
    if canvas_size is None:
        return inputs, raw, None
    inputs["image_size"] = keras.Input((2,), raw.shape[0], "int32", name="image_size")
    return inputs, raw, _CanvasOfSize(canvas_size)(inputs["image_size"])


class _CanvasOfSize(Float32Layer):
    """Computes `Unletterbox`'s canvas from the (height, width) of images the caller letterboxed."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size

    def call(self, image_sizes: tf.Tensor) -> dict[str, tf.Tensor]:
        placement = place(image_sizes, self.size)
        return {"scale": placement.scale, "offset": placement.offset, "extent": placement.extent}


def with_known_channels(raw: keras.KerasTensor, layout: YoloLayout) -> keras.KerasTensor:
    if raw.shape[1 if layout.channels_first else 2] is not None:
        return raw
    shape = (layout.channels, -1) if layout.channels_first else (-1, layout.channels)
    return keras.layers.Reshape(shape, dtype="float32")(raw)


def describe(result: keras.Model) -> str:
    """Describes how `add_nms` interpreted the network, for the user to check."""
    layout = result.get_layer("nms").layout
    facts = {
        "keypoints": f"{layout.num_keypoints}, of {layout.keypoint_values} values each",
        "classes": f"{layout.num_classes}, with{'' if layout.objectness else 'out'} objectness",
        "channels": "first" if layout.channels_first else "last",
        "coordinates": "pixels",
    }
    if layout.normalized_to:
        facts["coordinates"] = f"normalized to {layout.normalized_to}"
    if layout.normalized != "all":
        facts["coordinates"] = f"pixels, but {layout.normalized} {facts['coordinates']}"
    if names := metadata_of(result).get("class_names"):
        facts["classes"] += ": " + ", ".join(names)
    for layer in result.layers:
        if layer.name == "pixel_range":
            white = layer.offset + 255 * layer.scale
            facts["network input"] = f"letterboxed, from {layer.offset:g} to {white:g}"
    facts["takes"] = ", ".join(f"{x.name} {x.shape} {x.dtype}" for x in result.inputs)
    facts["returns"] = ", ".join(f"{name} {x.shape}" for name, x in result.output.items())
    return "\n".join(f"{name:<15}{value}" for name, value in facts.items())
