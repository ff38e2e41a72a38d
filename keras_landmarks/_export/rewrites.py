"""Keras's own layers in forms that LiteRT runs, accelerates and quantises, with equal results."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._ops.convolution import convolve
from keras_landmarks._ops.shapes import sizes

#: (class, name of its method, replacement). The replacement gets the layer, the method that it
#: stands in for, and that method's arguments.
Rewrite = tuple[type, str, Callable[..., Any]]

# Two traces may share a layer, and each must put back what it found.
_ONE_TRACE = threading.RLock()


@contextmanager
def rewritten(model: keras.Model, rewrites: Sequence[Rewrite]) -> Iterator[None]:
    """Replaces methods of the model's layers, however deeply nested, for this thread alone.

    A subclass with a method of its own keeps it, unless the rewrite's class leaves it abstract.
    """
    thread, undo = threading.get_ident(), []

    def dispatch(layer: Any, own: Callable, other: Callable, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            return other(layer, own, *args, **kwargs)
        return own(*args, **kwargs)

    with _ONE_TRACE:
        try:
            for layer in model._flatten_layers():
                for kind, name, replacement in rewrites:
                    if isinstance(layer, kind) and _inherits(layer, kind, name):
                        own = getattr(layer, name)
                        undo.append((vars(layer), name, vars(layer).get(name)))
                        method = functools.partial(dispatch, layer, own, replacement)
                        vars(layer)[name] = functools.wraps(own)(method)
            yield
        finally:
            for attributes, name, before in reversed(undo):
                del attributes[name]
                if before is not None:
                    attributes[name] = before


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
