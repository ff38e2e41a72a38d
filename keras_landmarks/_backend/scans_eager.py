"""The parts of `tensorflow/scans.py` that JAX and PyTorch both run in plain Python."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor


def cond(condition: Tensor, if_true: Callable, if_false: Callable) -> Any:
    return if_true() if condition else if_false()


def fori_loop(start: int, stop: Tensor, body: Callable, state: Any) -> Any:
    for index in range(start, int(stop)):
        state = body(index, state)
    return state


def map_rows(row: Callable[[int], Tensor], count: int, shape: Sequence) -> Tensor:
    rows = [ops.reshape(row(index), shape) for index in range(count)]
    return ops.stack(rows) if rows else ops.zeros((0, *shape), "float32")


def map_examples(
    function: Callable, tensors: Sequence[Tensor], dtypes: dict[str, str]
) -> dict[str, Tensor]:
    results = [function(*parts) for parts in zip(*tensors, strict=True)]
    return {key: ops.stack([result[key] for result in results]) for key in dtypes}


def shape_vector(values: Tensor) -> Tensor:
    return ops.convert_to_tensor(np.array(values.shape, np.float32))


def to_sizes(vector: Tensor) -> list[int]:
    return [int(size) for size in vector.tolist()]


def new_seed() -> int:
    # Keras's global generator would not advance, because JAX's training step is stateless.
    return random.getrandbits(62)


def mixed_seed(seed: int, number: int) -> int:
    """31 bits that depend on all the bits of both."""
    return int(np.random.SeedSequence([int(seed), number]).generate_state(1)[0] >> 1)
