"""Keras's own layers in forms that LiteRT runs, accelerates and quantises, with equal results."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._internals import CALL_HISTORY, Node, all_layers
from keras_landmarks._ops.shapes import sizes

#: (class, name of its method, replacement). The replacement gets the layer, the method that it
#: stands in for, and that method's arguments.
Rewrite = tuple[type, str, Callable[..., Any]]


def rewritten(model: keras.Model, rewrites: Sequence[Rewrite]) -> keras.Model:
    """A copy of the model in which the rewrites apply, however deeply the layers are nested.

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
        if isinstance(value, list | tuple | dict):
            parts = list(value.values() if isinstance(value, dict) else value)
            new = list(map(copied, parts))
            if any(map(operator.is_not, new, parts)):
                return dict(zip(value, new, strict=True)) if isinstance(value, dict) else new
        return value

    return copied(model)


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
    kernel = keras.ops.convert_to_tensor(kernel)
    if layer.groups == 1:
        return _convolve_group(layer, volumes, kernel)
    groups = zip(*(tf.split(x, layer.groups, -1) for x in (volumes, kernel)), strict=True)
    return tf.concat([_convolve_group(layer, *group) for group in groups], -1)


def _convolve_group(layer: Any, volumes: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """The depth taps are stacked into the channels of one Conv2D."""
    batch, *grid, _ = sizes(volumes)
    *window, channels, _ = kernel.shape
    strides, rates = layer.strides, layer.dilation_rate
    reaches = [(size - 1) * rate for size, rate in zip(window, rates, strict=True)]
    margins = [
        _margin(*axis) if layer.padding == "same" else [0, 0]
        for axis in zip(grid, reaches, strides, strict=True)
    ]
    slabs = tf.reshape(volumes, [batch, grid[0], grid[1] * grid[2], channels])
    if layer.padding == "same" and reaches[0]:
        slabs = tf.pad(slabs, [[0, 0], margins[0], [0, 0], [0, 0]])
    starts = grid[0] + sum(margins[0]) - reaches[0]
    taps = [slabs[:, tap : tap + starts : strides[0]] for tap in range(0, reaches[0] + 1, rates[0])]
    planes = tf.reshape(tf.concat(taps, -1), [-1, *grid[1:], len(taps) * channels])
    stacked = tf.concat(tf.unstack(kernel), 2)
    if max(strides[1:]) > 1 and max(rates[1:]) > 1:
        planes = tf.pad(planes, [[0, 0], *margins[1:], [0, 0]])
        planes = tf.nn.conv2d(planes, stacked, 1, "VALID", dilations=rates[1:])
        planes = planes[:, :: strides[1], :: strides[2]]
    else:
        padding = layer.padding.upper()
        planes = tf.nn.conv2d(planes, stacked, strides[1:], padding, dilations=rates[1:])
    return tf.reshape(planes, [batch, (starts - 1) // strides[0] + 1, *sizes(planes)[1:]])


def _margin(size: Any, reach: int, stride: int) -> list:
    """Keras's "same" padding, before and after."""
    total = reach if stride == 1 else reach - (size - 1) % stride
    total = max(total, 0) if isinstance(total, int) else tf.maximum(total, 0)
    return [total // 2, total - total // 2]


@_channels_last
def _pool(layer: Any, volumes: tf.Tensor) -> tf.Tensor:
    """Within each plane, and then across the planes."""
    pool = tf.nn.max_pool2d if layer.pool_mode == "max" else tf.nn.avg_pool2d
    window, strides, padding = layer.pool_size, layer.strides, layer.padding.upper()
    batch, depth, *plane, channels = sizes(volumes)
    planes = pool(tf.reshape(volumes, [-1, *plane, channels]), window[1:], strides[1:], padding)
    _, height, width, _ = sizes(planes)
    slabs = tf.reshape(planes, [batch, depth, height * width, channels])
    slabs = pool(slabs, (window[0], 1), (strides[0], 1), padding)
    return tf.reshape(slabs, [batch, sizes(slabs)[1], height, width, channels])


def _upsample(layer: Any, call: Callable, inputs: tf.Tensor) -> tf.Tensor:
    """On free sizes Keras's upsampling hides the channel count, which TFLite's Conv2D needs."""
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
