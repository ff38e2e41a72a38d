"""What the search of a scan needs beyond `keras.ops`: sizes that depend on values, and seeds.

A scan's voxel spacing decides the sizes of its working volumes. TensorFlow traces that into one
graph. The other backends run the control flow in Python, and JAX compiles the steps in between.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_landmarks._backend.tensorflow import primitives

Function = TypeVar("Function", bound=Callable)

# These are like their namesakes, but the sizes inside them may depend on values.
cond = keras.ops.cond
fori_loop = keras.ops.fori_loop
map_rows = primitives.map_rows


def map_examples(
    function: Callable, tensors: Sequence[tf.Tensor], dtypes: dict[str, str]
) -> dict[str, tf.Tensor]:
    """Stacks the dictionaries that `function` gives for each example. Their types are `dtypes`."""
    signature = {key: tf.as_dtype(dtype) for key, dtype in dtypes.items()}
    return tf.map_fn(lambda parts: function(*parts), tuple(tensors), fn_output_signature=signature)


def compiled(function: Function) -> Function:
    """Marks a step that JAX compiles, once for each set of shapes and of non-tensor arguments."""
    return function


def call_layer(layer: keras.Layer, inputs: Any, *, training: bool) -> Any:
    """Calls a layer or a model, as such a step. It only has gradients in training."""
    return layer(inputs, training=training)


def spare_room(size: int | tf.Tensor) -> int:
    """How far to lengthen an axis, so that volumes of similar sizes share a compiled step."""
    return 0


def shape_vector(values: tf.Tensor) -> tf.Tensor:
    """The shape as one float32 tensor."""
    return tf.cast(tf.shape(values), tf.float32)


def to_sizes(vector: tf.Tensor) -> list[Any]:
    """The whole numbers in a vector, in the form that a shape takes."""
    return tf.unstack(tf.cast(vector, tf.int32), vector.shape[0])


def kth_largest(values: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    """`values` is a finite float32 vector, and `k` an int32 scalar from 1 to its length."""
    return tf.math.top_k(values, k).values[k - 1]


def cumsum_from_end(values: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.cumsum(values, axis, reverse=True)


def new_seed() -> tf.Tensor:
    """Another one in each training step. `keras.utils.set_random_seed` fixes the sequence."""
    return tf.random.uniform([], 0, 2**62, tf.int64)


def random_key(seed: int | tf.Tensor, number: int) -> tf.Tensor:
    """Decides the result of one of the three draws below. Each backend has its own numbers."""
    return tf.stack([tf.cast(seed, tf.int64), number])


def uniform(key: tf.Tensor, shape: Sequence[int], low: float, high: float) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, key, low, high)


def normal(key: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return tf.random.stateless_normal(shape, key)


def choice(key: tf.Tensor, count: int, weights: tf.Tensor) -> tf.Tensor:
    """`count` int32 indices, each drawn in proportion to the vector `weights`."""
    logits = tf.math.log(tf.expand_dims(weights, 0))
    return tf.random.stateless_categorical(logits, count, key, tf.int32)[0]
