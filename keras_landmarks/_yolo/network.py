"""A user's YOLO-pose network, whichever format it comes in."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from keras_landmarks._errors import InputError
from keras_landmarks._export.formats import require_onnx
from keras_landmarks._input_range import INPUT_RANGE, STORED_VALUES, parse_range
from keras_landmarks._runtimes.keras_model import (
    REFUSALS,
    call_by_name,
    input_specs,
    metadata_of,
    name_outputs,
)
from keras_landmarks._runtimes.metadata import SAVED_MODEL_METADATA
from keras_landmarks._runtimes.saved_model import load_saved_model
from keras_landmarks._runtimes.tflite import shape_and_dtype
from keras_landmarks._yolo.metadata import YoloMetadata, read_metadata

Named = dict[str, Any]
IMAGE_CHANNELS = (1, 3)
FREE_SIZE_SAMPLE = (640, 640)


@dataclass
class Network:
    """`model` is None for a TFLite file, which can be run but not extended."""

    label: str
    inputs: dict[str, tf.TensorSpec]
    outputs: dict[str, tf.TensorSpec]
    run: Callable[[Named], Named]
    model: keras.Model | None = None
    #: The (scale, zero point) of each output that is stored as integers.
    quantization: dict[str, tuple[float, int]] = field(default_factory=dict)
    metadata: YoloMetadata = field(default_factory=YoloMetadata)
    #: Metadata on the input range, as the first layers show it or as `export` stored it.
    units: Named = field(default_factory=dict)

    @property
    def image(self) -> tf.TensorSpec | None:
        """The input, if there is just one and it is a batch of images."""
        spec, *others = self.inputs.values()
        if others or spec.shape.rank != 4:
            return None
        return spec if spec.shape[3] in IMAGE_CHANNELS or spec.shape[1] in IMAGE_CHANNELS else None

    @property
    def takes_planes(self) -> bool:
        """Whether images go in as (B, C, H, W)."""
        return self.image is not None and self.image.shape[3] not in IMAGE_CHANNELS

    @property
    def image_size(self) -> tuple[int | None, int | None]:
        if self.image is None:
            return None, None
        height, width = self.image.shape[2:] if self.takes_planes else self.image.shape[1:3]
        return height, width

    @property
    def pixel_range(self) -> tuple[float, float]:
        """The values for black and white: 0 and 1, unless the network shows or states others."""
        if self.units.get(STORED_VALUES) or (self.image and self.image.dtype.is_integer):
            return 0, 255
        black, white = parse_range(self.units.get(INPUT_RANGE) or (0, 1))
        return black, white

    def sample(self, output: str, size: tuple[int, int] | None) -> np.ndarray | None:
        """Returns `output` for one image of noise, or None if the network takes no image."""
        if self.image is None:
            return None
        batch, *axes = self.image.shape
        size = size or FREE_SIZE_SAMPLE
        shape = [axes[0], *size] if self.takes_planes else [*size, axes[2]]
        noise = np.random.default_rng(0).uniform(*self.pixel_range, [batch or 1, *shape])
        pixels = noise.astype(self.image.dtype.as_numpy_dtype)
        try:
            values = np.asarray(self.run(dict.fromkeys(self.inputs, pixels))[output], np.float32)
        except REFUSALS as error:
            raise InputError(
                f"{self.label} does not run on an input of shape {pixels.shape}. If it needs "
                f"another size, give --input-shape. ({_first_line(error)})"
            ) from error
        scale, zero = self.quantization.get(output, (1.0, 0))
        return (values - zero) * scale


def open_network(path: Path) -> Network:
    suffix = path.suffix.lower()
    if not path.is_dir() and suffix not in (".tflite", ".onnx"):
        raise InputError(
            f"{path} is not a .keras, .onnx or .tflite file, or a SavedModel folder. "
            "Export a PyTorch model as ONNX first."
        )
    properties = None
    try:
        if path.is_dir():
            network = network_of(_wrap_saved_model(path), str(path))
        elif suffix == ".onnx":
            model, properties = _wrap_onnx(path)
            network = network_of(model, str(path))
        else:
            network = _from_tflite(path)
    except InputError:
        raise
    except Exception as error:  # Each reader has exceptions of its own for a damaged file.
        raise InputError(f"{path} cannot be loaded: {_first_line(error)}") from error
    return replace(network, metadata=read_metadata(path, properties))


def network_of(model: keras.Model, label: str) -> Network:
    inputs = input_specs(model)
    declared = name_outputs(model.outputs if isinstance(model, keras.Sequential) else model.output)
    outputs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in declared.items()}
    units = {key: x for key, x in metadata_of(model).items() if key in (INPUT_RANGE, STORED_VALUES)}
    return Network(label, inputs, outputs, partial(call_by_name, model), model, units=units)


class _Signature(keras.layers.Layer):
    """A loaded SavedModel's function. It can be exported again, but not saved as `.keras`."""

    def __init__(self, loaded: Any, key: str) -> None:
        super().__init__(autocast=False, dtype="float32")
        self._function = lambda inputs: loaded.signatures[key](**inputs)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> Named:
        return self._function(inputs)


def _wrap_saved_model(path: Path) -> keras.Model:
    loaded = load_saved_model(path)
    keys = list(loaded.signatures)
    if "serving_default" not in keys and len(keys) != 1:
        raise InputError(f"{path} needs a signature named serving_default. It has: {keys}")
    key = keys[0] if len(keys) == 1 else "serving_default"
    inputs = inputs_like(loaded.signatures[key].structured_input_signature[1])
    model = keras.Model(inputs, _Signature(loaded, key)(inputs))
    if (stored := path / SAVED_MODEL_METADATA).is_file():
        vars(model)["metadata"] = json.loads(stored.read_bytes())
    return model


def _wrap_onnx(path: Path) -> tuple[keras.Model, dict[str, str]]:
    """Also returns the file's metadata. The model can only be exported as ONNX again."""
    require_onnx(f"{path} is an ONNX file")
    from keras_landmarks._export.onnx.embedded import EmbeddedNetwork

    layer = EmbeddedNetwork(path)
    runtime = layer.runtime()
    inputs = inputs_like({name: tf.TensorSpec(*form) for name, form in runtime.inputs.items()})
    model = keras.Model(inputs, layer(inputs))
    vars(model)["metadata"] = runtime.metadata
    return model, runtime.properties


def inputs_like(specs: Mapping[str, tf.TensorSpec]) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(batch_shape=tuple(spec.shape), dtype=spec.dtype.name, name=name)
        for name, spec in specs.items()
    }


def _from_tflite(path: Path) -> Network:
    interpreter = Interpreter(model_content=path.read_bytes())
    # Many converters write no signature, and then tensors go by their own names.
    if len(interpreter.get_signature_list()) == 1:
        runner = interpreter.get_signature_runner()
        inputs, outputs = runner.get_input_details(), runner.get_output_details()
        del runner  # The interpreter will not resize its tensors while a runner exists.
    else:
        inputs = {detail["name"]: detail for detail in interpreter.get_input_details()}
        outputs = {detail["name"]: detail for detail in interpreter.get_output_details()}

    def run(arrays: Named) -> Named:
        for name, array in arrays.items():
            interpreter.resize_tensor_input(inputs[name]["index"], array.shape)
        interpreter.allocate_tensors()
        for name, array in arrays.items():
            interpreter.set_tensor(inputs[name]["index"], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(detail["index"]) for name, detail in outputs.items()}

    quantization = {name: x["quantization"] for name, x in outputs.items() if x["quantization"][0]}
    takes, gives = (
        {name: tf.TensorSpec(*shape_and_dtype(detail)) for name, detail in details.items()}
        for details in (inputs, outputs)
    )
    return Network(str(path), takes, gives, run, quantization=quantization)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]
