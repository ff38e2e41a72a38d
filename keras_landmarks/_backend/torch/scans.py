"""The search of a scan, as `tensorflow/scans.py` describes it."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import torch

from keras_landmarks._backend.scans_eager import (
    cond,
    fori_loop,
    map_examples,
    map_rows,
    mixed_seed,
    new_seed,
    shape_vector,
    to_sizes,
)

__all__ = [
    "cond",
    "fori_loop",
    "map_examples",
    "map_rows",
    "new_seed",
    "shape_vector",
    "to_sizes",
]


def compiled(function: Callable) -> Callable:
    return function


def call_layer(layer: keras.Layer, inputs: Any, *, training: bool) -> Any:
    # One search makes some thirty calls, whose activations would otherwise all be kept.
    with torch.set_grad_enabled(training and torch.is_grad_enabled()):
        return layer(inputs, training=training)


def spare_room(size: int) -> int:
    return 0


def kth_largest(values: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    return values.topk(int(k), sorted=False).values.min()


def cumsum_from_end(values: torch.Tensor, axis: int) -> torch.Tensor:
    return values.flip(axis).cumsum(axis).flip(axis)


def random_key(seed: int, number: int) -> torch.Generator:
    device = keras.ops.zeros(()).device
    return torch.Generator(device).manual_seed(mixed_seed(seed, number))


def uniform(key: torch.Generator, shape: Sequence[int], low: float, high: float) -> torch.Tensor:
    return _empty(key, shape).uniform_(low, high, generator=key)


def normal(key: torch.Generator, shape: Sequence[int]) -> torch.Tensor:
    return _empty(key, shape).normal_(generator=key)


def choice(key: torch.Generator, count: int, weights: torch.Tensor) -> torch.Tensor:
    return torch.multinomial(weights, count, replacement=True, generator=key).int()


def _empty(key: torch.Generator, shape: Sequence[int]) -> torch.Tensor:
    return torch.empty(tuple(shape), dtype=torch.float32, device=key.device)
