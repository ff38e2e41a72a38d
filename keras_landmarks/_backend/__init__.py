"""The operations that differ by backend. Everything else is written once, on `keras.ops`.

Each backend's folder has the same modules with the same function names. The TensorFlow ones
document the contract, and use only ops that TFLite has built in.
"""

import importlib
from typing import TYPE_CHECKING, Any, TypeAlias

import keras

BACKEND = keras.backend.backend()
#: A tensor of the backend in use.
Tensor: TypeAlias = Any

if BACKEND not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        f"keras-landmarks runs on TensorFlow, JAX and PyTorch, but Keras's backend is {BACKEND!r}."
    )

if TYPE_CHECKING:
    from keras_landmarks._backend.tensorflow import (
        convolution,
        nms,
        patches,
        primitives,
        resizing,
        scans,
        training,
        votes,
    )

__all__ = [
    "BACKEND",
    "Tensor",
    "convolution",
    "nms",
    "patches",
    "primitives",
    "resizing",
    "scans",
    "training",
    "votes",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{BACKEND}.{name}")
