"""Dense forms of the layers that look at several cells. Each takes (layer, its input's map)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from keras import layers, ops

from keras_landmarks._ops.patches import Window
from keras_landmarks.layers._dilated_conv import DilatedConv
from keras_landmarks.layers._dilated_pool import DilatedPool
from keras_landmarks.layers.fully_conv_head import FullyConvHead
from keras_landmarks.layers.planar_conv import PlanarConv
from keras_landmarks.models._dense.dense_map import DenseMap, NoDenseForm

PADS = "pads each patch at its own border, where a dense form would see the image"


def convolution(layer: Any, source: DenseMap) -> DenseMap:
    groups = getattr(layer, "groups", 1)
    return _convolved(layer, source, layer.kernel, groups=groups, **_ending(layer))


def depthwise_convolution(layer: Any, source: DenseMap) -> DenseMap:
    return _convolved(layer, source, layer.kernel, depthwise=True, **_ending(layer))


def separable_convolution(layer: Any, source: DenseMap) -> DenseMap:
    spread = _convolved(layer, source, layer.depthwise_kernel, depthwise=True)
    mixed = _with_kernel(layer, spread.tensor, layer.pointwise_kernel, **_ending(layer))
    return replace(spread, tensor=mixed)


def dense(layer: Any, source: DenseMap) -> DenseMap:
    size = source.cells.tolist() if source.flat else [1] * len(source.cells)
    head = FullyConvHead(
        layer.units,
        size,
        dilation_rate=source.dilation(size),
        activation=layer.activation,
        use_bias=layer.use_bias,
        **_like(layer),
    )
    tensor = head(source.tensor)
    head.set_weights(_copies(layer.kernel, layer.bias if layer.use_bias else None))
    return source.windowed(tensor, size)


def fully_conv_head(layer: FullyConvHead, source: DenseMap) -> DenseMap:
    size = np.broadcast_to(layer.kernel_size, source.cells.shape).tolist()
    dilation = source.dilation(size, layer.dilation_rate)
    head = FullyConvHead.from_config(
        {**layer.get_config(), "name": None, "dilation_rate": dilation}
    )
    tensor = head(source.tensor)
    head.set_weights(layer.get_weights())
    return source.windowed(tensor, size, rate=layer.dilation_rate)


def pooling(layer: Any, source: DenseMap) -> DenseMap:
    _refuse_padding(layer, source, layer.pool_size)
    reduction = "max" if layer.pool_mode == "max" else "mean"
    return pooled(source, reduction, layer.pool_size, layer.strides, layer.dtype_policy)


def global_pooling(layer: Any, source: DenseMap) -> DenseMap:
    reduction = "max" if "Max" in type(layer).__name__ else "mean"
    return pooled(source, reduction, source.cells.tolist(), 1, layer.dtype_policy)


def pooled(source: DenseMap, reduction: str, size: Any, strides: Any, dtype: Any) -> DenseMap:
    pool = DilatedPool(reduction, size, source.dilation(size), dtype=dtype)
    return source.windowed(pool(source.tensor), size, strides)


def cropping(layer: Any, source: DenseMap) -> DenseMap:
    before, after = np.transpose(layer.cropping)
    return source.select(before, source.cells - before - after)


def centre_crop(layer: Any, source: DenseMap) -> DenseMap:
    size = np.array([layer.height, layer.width])
    if (size > source.cells).any():
        raise NoDenseForm("enlarges each patch")
    return source.select((source.cells - size) // 2, size)


def zero_padding(layer: Any, source: DenseMap) -> DenseMap:
    if np.any(layer.padding):
        raise NoDenseForm(PADS)
    return source


def _convolved(layer: Any, source: DenseMap, kernel: Any, **options: Any) -> DenseMap:
    size, rate = kernel.shape[:-2], layer.dilation_rate
    _refuse_padding(layer, source, size, rate)
    dilation = source.dilation(size, rate)
    tensor = _with_kernel(layer, source.tensor, kernel, dilation_rate=dilation, **options)
    return source.windowed(tensor, size, getattr(layer, "strides", 1), rate)


def _with_kernel(layer: Any, tensor: Any, kernel: Any, bias: Any = None, **options: Any) -> Any:
    *size, channels, filters = kernel.shape
    filters *= channels if options.get("depthwise") else 1
    twin = DilatedConv(filters, size, use_bias=bias is not None, **options, **_like(layer))
    tensor = twin(tensor)
    twin.set_weights(_copies(kernel, bias))
    return tensor


def _copies(*weights: Any) -> list[np.ndarray]:
    """On JAX a weight that is assigned as it is shares its memory, which training then frees."""
    return [ops.convert_to_numpy(weight) for weight in weights if weight is not None]


def _refuse_padding(layer: Any, source: DenseMap, size: Any, rate: Any = 1) -> None:
    """Accepts "same" only where it adds no zeros, as for a 1x1 kernel or 2x2 pooling of 8x8."""
    if getattr(layer, "padding", "valid") == "valid":
        return
    # PlanarConv pads by its kernel's reach, whatever its stride.
    strides = 1 if isinstance(layer, PlanarConv) else layer.strides
    for cells, length, stride, step in np.broadcast(source.cells, size, strides, rate):
        if any(Window(int(length), int(stride), int(step), "same").margins(int(cells))):
            raise NoDenseForm(f'{PADS} (padding="{layer.padding}")')


def _ending(layer: Any) -> dict[str, Any]:
    bias = layer.bias if layer.use_bias else None
    return {"bias": bias, "activation": getattr(layer, "activation", None)}


def _like(layer: Any) -> dict[str, Any]:
    return {"dtype": layer.dtype_policy, "trainable": layer.trainable}


_LAYERS: dict[Callable[[Any, DenseMap], DenseMap], list[type]] = {
    convolution: [layers.Conv2D, layers.Conv3D, PlanarConv],
    depthwise_convolution: [layers.DepthwiseConv2D],
    separable_convolution: [layers.SeparableConv2D],
    dense: [layers.Dense],
    fully_conv_head: [FullyConvHead],
    pooling: [
        layers.MaxPooling2D,
        layers.MaxPooling3D,
        layers.AveragePooling2D,
        layers.AveragePooling3D,
    ],
    global_pooling: [
        layers.GlobalMaxPooling2D,
        layers.GlobalMaxPooling3D,
        layers.GlobalAveragePooling2D,
        layers.GlobalAveragePooling3D,
    ],
    cropping: [layers.Cropping2D, layers.Cropping3D],
    centre_crop: [layers.CenterCrop],
    zero_padding: [layers.ZeroPadding2D, layers.ZeroPadding3D],
}
#: By exact class, because a subclass may compute something else.
WINDOW_RULES = {kind: rule for rule, kinds in _LAYERS.items() for kind in kinds}
