"""One call of a layer or a `keras.ops` function in a patch model's graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks.models._dense.dense_map import DenseMap


@dataclass(frozen=True)
class Traced:
    """A tensor of the patch model."""

    #: Its value on a few sample patches, which gives its shape even where a nested model does not.
    sample: tf.Tensor
    map: DenseMap


@dataclass(frozen=True)
class Call:
    operation: Any
    #: With a `Traced` in place of each tensor.
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @cached_property
    def inputs(self) -> list[Traced]:
        return [x for x in keras.tree.flatten((self.args, self.kwargs)) if isinstance(x, Traced)]

    @cached_property
    def result(self) -> Any:
        return self.run([traced.sample for traced in self.inputs])

    def run(self, tensors: Sequence[Any], operation: Any = None) -> Any:
        """Repeats the call on other tensors, and perhaps with another operation."""
        remaining = iter(tensors)
        args, kwargs = keras.tree.map_structure(
            lambda x: next(remaining) if isinstance(x, Traced) else x, (self.args, self.kwargs)
        )
        return (self.operation if operation is None else operation)(*args, **kwargs)
