"""Giving a raw YOLO-pose network its decoder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._files import prepare_output, written_whole
from keras_landmarks._geometry.letterbox import height_and_width, place
from keras_landmarks._ops.candidates import YoloLayout
from keras_landmarks._runtimes.signature import call_by_name, metadata_of
from keras_landmarks._workflows.export import export
from keras_landmarks._workflows.load import Model
from keras_landmarks._yolo.layout import (
    Stated,
    choose_output,
    infer_layout,
    refuse_other_networks,
)
from keras_landmarks._yolo.network import Network, inputs_like, open_network
from keras_landmarks._yolo.values import Unit, find_units
from keras_landmarks.layers import Letterbox, Unletterbox, YoloPoseNMS
from keras_landmarks.layers._base import Float32Layer

THRESHOLDS = ("iou_threshold", "score_threshold")
Size = tuple[int, int]
Named = dict[str, keras.KerasTensor]


def add_nms(
    model: Model,
    output: str | Path | None = None,
    *,
    num_keypoints: int | None = None,
    num_classes: int | None = None,
    objectness: bool | None = None,
    channels_first: bool | None = None,
    keypoint_values: int | None = None,
    coordinates: Unit | None = None,
    keypoint_coordinates: Unit | None = None,
    raw_output: str | None = None,
    input_shape: int | Sequence[int] | None = None,
    letterbox: bool = False,
    pixel_max: float | None = None,
    threshold_inputs: bool = False,
    **options: Any,
) -> keras.Model:
    """Returns a model that gives detections, and writes it to `output` if there is one.

    For a `.tflite` network, the result is only the decoder, to be run after it.

    Args:
        model: A Keras model, a `.keras` file, a SavedModel folder or a `.tflite` file.
        output: A `.keras` or `.tflite` file. Any other name becomes a SavedModel folder. An
            export is checked as by `export`.
        num_keypoints, num_classes, objectness, channels_first, keypoint_values, coordinates: The
            layout of the raw output, as far as its metadata, shape and values leave it open.
        keypoint_coordinates: The keypoints' unit, if it is not the boxes' and does not show.
        raw_output: Which output is the raw one, if there are several.
        input_shape: The network's (height, width), if it does not fix them itself.
        letterbox: Take uint8 images of any size, and return detections in their pixels.
        pixel_max: The value of white that the network expects after letterboxing: 1 or 255.
        threshold_inputs: Make "iou_threshold" and "score_threshold" inputs of the result.
        **options: Those of `BatchKeypointNMS`.

    Example:
        >>> raw = keras.Input((56, 8400))
        >>> detector = add_nms(keras.Model(raw, keras.layers.Identity()(raw)), max_detections=20)
        >>> detector.output["keypoints"].shape
        (None, 20, 17, 3)
    """
    if threshold_inputs and set(THRESHOLDS) & set(options):
        raise InputError("With --threshold-inputs, each call gives the thresholds. Leave them out.")
    if pixel_max is not None and not letterbox:
        raise InputError("--pixel-max applies only with --letterbox.")
    if "sigmas" in options and options.get("metric") != "oks":
        raise InputError("--sigmas applies only with --metric oks.")
    for unit in (coordinates, keypoint_coordinates):
        if unit not in (None, "pixels", "normalized"):
            raise InputError(f'Coordinates are "pixels" or "normalized". Received: {unit!r}')
    if output is not None:
        _check_output(model, Path(output))

    network = open_network(model)
    refuse_other_networks(network)
    name = choose_output(network, raw_output)
    size = _input_shape(network, input_shape)
    sample = network.sample(name, size)
    shape = tuple(network.outputs[name].shape) if sample is None else sample.shape
    stated = Stated(num_keypoints, num_classes, objectness, channels_first, keypoint_values)
    layout = infer_layout(network, shape, sample, stated)
    units = find_units(network.label, layout, sample, coordinates, keypoint_coordinates)
    if "normalized" in units:
        part = "all" if "pixels" not in units else ("boxes", "keypoints")[units.index("normalized")]
        sides = _required(size, network, "Normalised coordinates")
        layout = replace(layout, normalized_to=sides, normalized=part)
    try:
        nms = YoloPoseNMS(**asdict(layout), **options, name="nms")
    except ValueError as error:
        raise InputError(f"{network.label}: {error}") from error

    canvas_size = _required(size, network, "Letterboxed images") if letterbox else None
    if network.model is None:
        inputs, raw, canvas = _after_tflite(network, name, canvas_size)
    else:
        inputs, fed, canvas = _before_network(network, canvas_size, pixel_max)
        raw = call_by_name(network.model, fed)[name]
    thresholds = {key: keras.Input((), name=key) for key in THRESHOLDS if threshold_inputs}
    detections = nms(_with_known_channels(raw, layout), **thresholds)
    if canvas is not None:
        detections = Unletterbox(clip=True)(detections, canvas)
    inputs = {**inputs, **thresholds}
    result = keras.Model(inputs if len(inputs) > 1 else next(iter(inputs.values())), detections)
    metadata = network.metadata.labels | ({} if letterbox else network.units)
    # Past Keras's own setter, which wraps dictionaries and lists in classes that JSON refuses.
    vars(result)["metadata"] = metadata | ({"image_size": [*size]} if size else {})
    if output is not None:
        _write(result, Path(output))
    return result


def describe(result: keras.Model) -> str:
    """How `add_nms` read the network, for the user to check."""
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


def _check_output(model: Model, output: Path) -> None:
    prepare_output(output)
    suffix = output.suffix.lower()
    # Keras knows its suffix only in lower case.
    if suffix in (".h5", ".onnx", ".pt", ".pb", ".keras") and output.suffix != ".keras":
        raise InputError(f"{output}: the output is .keras, .tflite or a SavedModel folder.")
    if isinstance(model, keras.Model):
        return
    if Path(model).suffix.lower() == ".tflite" and suffix != ".tflite":
        raise InputError(f"The decoder of {model} is a second .tflite file. Received: {output}")
    if (Path(model) / "saved_model.pb").is_file() and suffix == ".keras":
        raise InputError(
            f"{model} is a SavedModel, which a .keras file cannot hold. "
            "Give --output a folder name or a .tflite file."
        )


def _input_shape(network: Network, given: int | Sequence[int] | None) -> Size | None:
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


def _required(size: Size | None, network: Network, purpose: str) -> Size:
    if size is None:
        raise InputError(
            f"{purpose} need the size of the network's input, which {network.label} leaves open. "
            "Give --input-shape H,W."
        )
    return size


def _before_network(
    network: Network, canvas_size: Size | None, pixel_max: float | None
) -> tuple[Named, Named, Named | None]:
    """The result's inputs, the network's inputs, and the canvas if there is one."""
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


def _after_tflite(
    network: Network, name: str, canvas_size: Size | None
) -> tuple[Named, keras.KerasTensor, Named | None]:
    """The decoder's inputs, the raw output in floats, and the canvas if there is one."""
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
    """What `Unletterbox` needs, from the (height, width) of images that the caller letterboxed."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size

    def call(self, image_sizes: tf.Tensor) -> dict[str, tf.Tensor]:
        placement = place(image_sizes, self.size)
        return {"scale": placement.scale, "offset": placement.offset, "extent": placement.extent}


def _with_known_channels(raw: keras.KerasTensor, layout: YoloLayout) -> keras.KerasTensor:
    if raw.shape[1 if layout.channels_first else 2] is not None:
        return raw
    shape = (layout.channels, -1) if layout.channels_first else (-1, layout.channels)
    return keras.layers.Reshape(shape, dtype="float32")(raw)


def _write(model: keras.Model, path: Path) -> None:
    if path.suffix == ".keras":
        with written_whole(path, replace=False) as temporary:
            model.save(temporary)
    else:
        export(model, path, format="tflite" if path.suffix.lower() == ".tflite" else "saved_model")
