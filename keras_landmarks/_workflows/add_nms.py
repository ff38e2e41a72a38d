"""Giving a raw YOLO-pose network its decoder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras

from keras_landmarks._errors import InputError
from keras_landmarks._export.formats import format_for_name
from keras_landmarks._export.saved_model.versions import is_saved_model
from keras_landmarks._files import prepare_output, written_whole
from keras_landmarks._runtimes.keras_model import call_by_name
from keras_landmarks._workflows.export import export
from keras_landmarks._workflows.load import Model, load, model_path
from keras_landmarks._yolo.decoder import (
    after_tflite,
    before_network,
    canvas_size_of,
    required_size,
    with_known_channels,
)
from keras_landmarks._yolo.layout import (
    Stated,
    Unit,
    choose_output,
    find_units,
    infer_layout,
    refuse_other_networks,
)
from keras_landmarks._yolo.network import Network, network_of, open_network
from keras_landmarks.layers import Unletterbox, YoloPoseNMS

THRESHOLDS = ("iou_threshold", "score_threshold")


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
        model: A Keras model, a `.keras` file, a SavedModel folder, or an `.onnx` or
            `.tflite` file.
        output: A `.keras`, `.onnx` or `.tflite` file. Any other name becomes a SavedModel folder.
            An export is checked as by `export`.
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

    network = _open_network(model)
    refuse_other_networks(network)
    name = choose_output(network, raw_output)
    size = canvas_size_of(network, input_shape)
    sample = network.sample(name, size)
    shape = tuple(network.outputs[name].shape) if sample is None else sample.shape
    stated = Stated(num_keypoints, num_classes, objectness, channels_first, keypoint_values)
    layout = infer_layout(network, shape, sample, stated)
    units = find_units(network.label, layout, sample, coordinates, keypoint_coordinates)
    if "normalized" in units:
        part = "all" if "pixels" not in units else ("boxes", "keypoints")[units.index("normalized")]
        sides = required_size(size, network, "Normalised coordinates")
        layout = replace(layout, normalized_to=sides, normalized=part)
    try:
        nms = YoloPoseNMS(**asdict(layout), **options, name="nms")
    except ValueError as error:
        raise InputError(f"{network.label}: {error}") from error

    canvas_size = required_size(size, network, "Letterboxed images") if letterbox else None
    if network.model is None:
        inputs, raw, canvas = after_tflite(network, name, canvas_size)
    else:
        inputs, fed, canvas = before_network(network, canvas_size, pixel_max)
        raw = call_by_name(network.model, fed)[name]
    thresholds = {key: keras.Input((), name=key) for key in THRESHOLDS if threshold_inputs}
    detections = nms(with_known_channels(raw, layout), **thresholds)
    if canvas is not None:
        detections = Unletterbox(clip=True)(detections, canvas)
    inputs = {**inputs, **thresholds}
    result = keras.Model(inputs if len(inputs) > 1 else next(iter(inputs.values())), detections)
    metadata = network.metadata.labels | ({} if letterbox else network.units)
    # This bypasses Keras's setter, which wraps dictionaries and lists in classes that JSON refuses.
    vars(result)["metadata"] = metadata | ({"image_size": [*size]} if size else {})
    if output is not None and Path(output).suffix == ".keras":
        with written_whole(Path(output), replace=False) as temporary:
            result.save(temporary)
    elif output is not None:
        export(result, output)
    return result


def _open_network(model: Model) -> Network:
    if not isinstance(model, str | Path):
        return network_of(load(model), f"The model {model.name!r}")
    path = model_path(model)
    return network_of(load(path), str(model)) if path.suffix == ".keras" else open_network(path)


def _check_output(model: Model, output: Path) -> None:
    prepare_output(output)
    suffix = output.suffix.lower()
    # Keras knows its suffix only in lower case.
    is_other = suffix in (".h5", ".pt", ".pb", ".keras") and output.suffix != ".keras"
    if is_other and not format_for_name(output).suffix:
        raise InputError(f"{output}: the output is .keras, .onnx, .tflite or a SavedModel folder.")
    if isinstance(model, keras.Model):
        return
    if Path(model).suffix.lower() == ".tflite" and suffix != ".tflite":
        raise InputError(f"The decoder of {model} is a second .tflite file. Received: {output}")
    if Path(model).suffix.lower() == ".onnx" and suffix != ".onnx":
        raise InputError(f"{model} can only become another .onnx file. Received: {output}")
    if is_saved_model(Path(model)) and suffix == ".keras":
        raise InputError(
            f"{model} is a SavedModel, which a .keras file cannot hold. "
            "Give --output a folder name, or an .onnx or .tflite file."
        )
