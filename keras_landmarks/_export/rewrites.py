"""Equivalent forms of Keras's own layers that LiteRT can run, accelerate and quantise."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._internals import CALL_HISTORY, Node, all_layers
from keras_landmarks._ops.convolution import convolve
from keras_landmarks._ops.tensors import sizes

#: (class, name of its method, replacement). The replacement gets the layer, the method that it
#: stands in for, and that method's arguments.
Rewrite = tuple[type, str, Callable[..., Any]]


def rewritten(model: keras.Model, rewrites: Sequence[Rewrite]) -> keras.Model:
    """Returns a copy of the model with the rewrites applied, however deeply its layers are nested.

    Only the rewritten layers and those that contain them are copied, and the copies share the
    model's weights. A subclass that overrides a method keeps its own.
    """
    copies: dict[int, Any] = {}

    def rewrites_of(layer: keras.Layer) -> list[Rewrite]:
        return [x for x in rewrites if isinstance(layer, x[0]) and _inherits(layer, *x[:2])]

    def copied(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, keras.Layer) and any(map(rewrites_of, all_layers(value))):
            # `copy.copy` would save and reload it, which not every layer supports.
            twin = copies[id(value)] = object.__new__(type(value))
            for name, attribute in vars(value).items():
                vars(twin)[name] = attribute if name in CALL_HISTORY else copied(attribute)
            for _, name, replacement in rewrites_of(value):
                own = getattr(twin, name)
                vars(twin)[name] = functools.wraps(own)(functools.partial(replacement, twin, own))
            return twin
        if isinstance(value, Node):
            node = copies[id(value)] = copy.copy(value)
            node.operation = copied(value.operation)
            return node
        copies[id(value)] = value  # A function may refer to itself.
        parts, assemble = _parts_of(value)
        if any(map(operator.is_not, new := list(map(copied, parts)), parts)):
            copies[id(value)] = assemble(new)
        return copies[id(value)]

    return copied(model)


def _parts_of(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Returns the things in which a value may hold a layer, and how to rebuild it from them."""
    if isinstance(value, dict):
        return [*value, *value.values()], lambda x: dict(zip(x, x[len(value) :], strict=False))
    if isinstance(value, list):
        return list(value), list
    if isinstance(value, tuple):
        return list(value), functools.partial(tuple.__new__, value.__class__)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__], lambda x: MethodType(*x)
    if isinstance(value, functools.partial):
        return [value.func, *value.args], lambda x: functools.partial(*x, **value.keywords)
    if isinstance(value, FunctionType) and value.__closure__:
        own = value.__code__, value.__globals__, value.__name__, value.__defaults__
        cells = [cell.cell_contents for cell in value.__closure__ if cell != CellType()]
        return cells, lambda x: FunctionType(*own, tuple(map(CellType, x)))
    return [], list


def _inherits(layer: keras.Layer, kind: type, name: str) -> bool:
    return getattr(kind, name) in (getattr(type(layer), name), keras.Layer.call)


def _channels_last(rewrite: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def in_any_format(layer: Any, _: Callable, inputs: tf.Tensor, *others: Any) -> tf.Tensor:
        if layer.data_format == "channels_last":
            return rewrite(layer, inputs, *others)
        outputs = rewrite(layer, keras.ops.moveaxis(inputs, 1, -1), *others)
        return keras.ops.moveaxis(outputs, -1, 1)

    return in_any_format


@_channels_last
def _convolve(layer: Any, volumes: tf.Tensor, kernel: Any) -> tf.Tensor:
    return convolve(
        volumes,
        keras.ops.convert_to_tensor(kernel),
        strides=layer.strides,
        dilation=layer.dilation_rate,
        padding=layer.padding,
        groups=layer.groups,
    )


@_channels_last
def _pool(layer: Any, volumes: tf.Tensor) -> tf.Tensor:
    """Pools a volume with 2D ops: first within each plane, and then across the planes."""
    pool = tf.nn.max_pool2d if layer.pool_mode == "max" else tf.nn.avg_pool2d
    window, strides, padding = layer.pool_size, layer.strides, layer.padding.upper()
    batch, depth, *plane, channels = sizes(volumes)
    planes = pool(tf.reshape(volumes, [-1, *plane, channels]), window[1:], strides[1:], padding)
    _, height, width, _ = sizes(planes)
    slabs = tf.reshape(planes, [batch, depth, height * width, channels])
    slabs = pool(slabs, (window[0], 1), (strides[0], 1), padding)
    return tf.reshape(slabs, [batch, sizes(slabs)[1], height, width, channels])


def _upsample(layer: Any, call: Callable, inputs: tf.Tensor) -> tf.Tensor:
    """For free sizes, Keras's upsampling loses the channel count, which TFLite's Conv2D needs."""
    outputs = call(inputs)
    outputs.set_shape(layer.compute_output_shape(inputs.shape))
    return tf.reshape(outputs, sizes(outputs))


FOR_EXPORT: list[Rewrite] = [
    (keras.layers.Conv3D, "convolution_op", _convolve),
    (keras.layers.MaxPooling3D, "call", _pool),
    (keras.layers.AveragePooling3D, "call", _pool),
    (keras.layers.UpSampling2D, "call", _upsample),
    (keras.layers.UpSampling3D, "call", _upsample),
]
