"""The operations that the rules of NMS use, for tensors and for NumPy arrays.

They are `keras.ops` and `primitives`. PyTorch hands its CPU tensors over as NumPy views, on which
a small op takes a tenth of the time, and `ops_for` lets the same rules run on those.
"""

from collections.abc import Sequence
from itertools import accumulate
from types import SimpleNamespace

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, nms, primitives
from keras_landmarks._ops.tensors import LARGEST, is_finite

SPELT_ALIKE = ("concatenate", "exp", "maximum", "minimum", "ones_like", "square", "where")


def ops_for(values: Tensor) -> SimpleNamespace:
    return NUMPY_OPS if isinstance(values, np.ndarray) else TENSOR_OPS


def _read(flat: Tensor, offsets: Tensor) -> Tensor:
    # For single values, TensorFlow's `gather` takes nearly twice as long.
    return primitives.gather_nd(flat, ops.expand_dims(offsets, -1))


def _split_sizes(values: np.ndarray, sizes: Sequence[int], axis: int = 0) -> list[np.ndarray]:
    before = (slice(None),) * axis
    ends = zip(sizes, accumulate(sizes), strict=True)
    return [values[(*before, slice(end - size, end))] for size, end in ends]


TENSOR_OPS = SimpleNamespace(
    **{name: getattr(ops, name) for name in SPELT_ALIKE},
    all=ops.all,
    any=ops.any,
    arange=lambda *bounds: ops.arange(*bounds, dtype="int32"),
    argmax=primitives.argmax,
    cast=ops.cast,
    constant=ops.convert_to_tensor,
    expand_dims=ops.expand_dims,
    gather=nms.gather,
    is_finite=is_finite,
    max=ops.max,
    read=_read,
    relu=ops.relu,
    reshape=ops.reshape,
    shape=ops.shape,
    split=ops.split,
    split_sizes=nms.split,
    squeeze=ops.squeeze,
    stop_gradient=ops.stop_gradient,
    sum=ops.sum,
    transpose=ops.transpose,
    unstack=ops.unstack,
)

# An array's methods start faster than NumPy's functions of the same names.
NUMPY_OPS = SimpleNamespace(
    **{name: getattr(np, name) for name in SPELT_ALIKE},
    all=np.ndarray.all,
    any=np.ndarray.any,
    arange=np.arange,
    argmax=np.ndarray.argmax,
    cast=np.ndarray.astype,
    constant=np.asarray,
    expand_dims=lambda values, axis: values[(*(slice(None),) * axis, None)],
    gather=lambda values, indices, axis=0: values.take(indices, axis),
    is_finite=lambda values: abs(values) < LARGEST,
    max=np.ndarray.max,
    read=np.ndarray.take,
    relu=lambda values: np.maximum(values, 0),
    reshape=np.ndarray.reshape,
    shape=np.shape,
    split=lambda values, parts: values.reshape(parts, -1, *values.shape[1:]),
    split_sizes=_split_sizes,
    squeeze=np.ndarray.squeeze,
    stop_gradient=np.asarray,
    sum=lambda values, axis, keepdims=False: values.sum(axis, values.dtype, keepdims=keepdims),
    transpose=np.ndarray.transpose,
    unstack=list,
)
