"""What `to_fully_convolutional` and `SlidingWindow` share: the patch, the padding, the metadata."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._backend import patches as backend
from keras_landmarks._errors import InputError
from keras_landmarks._input_range import INPUT_RANGE, parse_range
from keras_landmarks._internals import input_structure
from keras_landmarks.layers._base import register
from keras_landmarks.layers._patch_margin import PatchMargin
from keras_landmarks.layers._windows import PerAxis, checked, per_axis
from keras_landmarks.models._config import ClonesAsItself, HasMetadata
from keras_landmarks.models._rescaling import keep_channels_last


class MapModel(ClonesAsItself, keras.Model):
    """A functional model that gives a vector for every pixel."""

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Tensor = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        scores = keras.tree.map_structure(backend.laid_out_for_loss, y_pred, none_is_leaf=False)
        weights = keras.tree.map_structure(
            lambda each: self._on_leading_axes(each, y, scores), sample_weight, none_is_leaf=False
        )
        return super().compute_loss(x, y, scores, weights, training)

    def _on_leading_axes(self, weights: Tensor, labels: Any, scores: Any) -> Tensor:
        """Keras would lay one weight for each image along the last axis of the pixels' losses."""
        loss, labels, scores = (keras.tree.flatten(x)[0] for x in (self.loss, labels, scores))
        weights = ops.convert_to_tensor(weights)
        if loss is None or len(weights.shape) >= len(scores.shape) - 1:
            return weights
        # Some losses, such as Dice, give one value for each image already.
        loss = keras.losses.get(loss)
        values = getattr(loss, "call", loss)(ops.cast(labels, scores.dtype), scores)
        return ops.expand_dims(weights, tuple(range(len(weights.shape), len(values.shape))))


@register
class PixelModel(HasMetadata, MapModel):
    """A plain functional model that also remembers its `metadata`, such as the patch's size."""

    cloned_attributes = ("_metadata_text",)

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        metadata = kwargs.pop("metadata", {})
        super().__init__(inputs=inputs, outputs=outputs, name=name, **kwargs)
        self.metadata = metadata
        keep_channels_last(self)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metadata": self.metadata}


def patch_input(patch_model: keras.Model, patch_size: PerAxis | None) -> keras.KerasTensor:
    """The symbolic batch of patches that a classifier takes, with every size known."""
    name, inputs = patch_model.name, keras.tree.flatten(input_structure(patch_model))
    shape = inputs[0].shape
    if len(inputs) > 1 or len(shape) not in (4, 5) or shape[-1] is None:
        raise InputError(
            "A patch classifier has one input: (batch, *2 or 3 spatial axes, channels). "
            f"The model {name!r} takes {[tensor.shape for tensor in inputs]}."
        )
    size = declared = shape[1:-1]
    if patch_size is not None:
        size = per_axis("patch_size", checked("patch_size", patch_size), len(declared))
    if any(own not in (None, given) for own, given in zip(declared, size, strict=True)):
        raise InputError(f"The model {name!r} takes patches of {declared}, not of {size}.")
    if None in size:
        if None in patch_model.outputs[0].shape[1:-1]:
            raise InputError(
                f"The model {name!r} already gives a map, and needs no dense form. "
                "If it classifies patches of one size, give that patch_size."
            )
        raise InputError(f"The model {name!r} takes patches of any size. Give a patch_size.")
    return keras.KerasTensor((None, *size, shape[-1]), inputs[0].dtype)


def classify(patch_model: keras.Model, patches: Any) -> Any:
    """The classifier's one output, whether or not its tensors come in lists or dictionaries."""
    structure = input_structure(patch_model)
    outputs = patch_model(keras.tree.pack_sequence_as(structure, [patches]), training=False)
    outputs = keras.tree.flatten(outputs)
    if len(outputs) > 1 or math.prod(outputs[0].shape[1:-1]) != 1:
        raise InputError(
            "A patch classifier has one output, with one vector a patch. "
            f"The model {patch_model.name!r} gives {[tuple(x.shape) for x in outputs]}."
        )
    return outputs[0]


def padded_images(patches: keras.KerasTensor, padding: str) -> tuple[Any, Any]:
    """The input `images` of any size, and the same with the zeros that `padding` asks for."""
    if padding not in ("same", "valid"):
        raise InputError(f'padding must be "same" or "valid". Received: {padding!r}')
    *size, channels = patches.shape[1:]
    images = keras.Input((*[None] * len(size), channels), dtype=patches.dtype, name="images")
    return images, PatchMargin(size, padding, name="patch_margin")(images)


def range_for(patch_model: keras.Model, given: str | Sequence[float] | None) -> list[float] | None:
    """The range that was given, or else the one in the classifier's own metadata."""
    if given is None:
        given = getattr(patch_model, "metadata", {}).get(INPUT_RANGE)
    elif "float" not in (dtype := patch_model.inputs[0].dtype):
        raise InputError(f"--input-range is for a model of floats. This one takes {dtype}.")
    return None if given is None else parse_range(given)


def describe(
    patch_size: Sequence[int], padding: str, input_range: Sequence[float] | None
) -> dict[str, Any]:
    stated = {INPUT_RANGE: list(input_range)} if input_range else {}
    return {"patch_size": list(patch_size), "padding": padding, **stated}
