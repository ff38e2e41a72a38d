"""Landmarks in scans, poses in images and per-pixel classes, decoded inside the saved graph."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_landmarks._environment import require_tensorflow
from keras_landmarks._errors import InputError

if TYPE_CHECKING:
    from keras_landmarks._workflows.add_nms import add_nms
    from keras_landmarks._workflows.check import check
    from keras_landmarks._workflows.cross_validate import cross_validate
    from keras_landmarks._workflows.densify import densify
    from keras_landmarks._workflows.evaluate import evaluate
    from keras_landmarks._workflows.export import export
    from keras_landmarks._workflows.load import load
    from keras_landmarks._workflows.predict import predict
    from keras_landmarks._workflows.table import table
    from keras_landmarks._workflows.track import track
    from keras_landmarks._workflows.train import train

__all__ = [
    "InputError",
    "add_nms",
    "check",
    "cross_validate",
    "densify",
    "evaluate",
    "export",
    "load",
    "predict",
    "table",
    "track",
    "train",
]

_NAMESPACES = ("data", "io", "layers", "losses", "metrics", "models")
_ON_ANY_BACKEND = ("check", "load", "table", "track")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that importing the package does not load TensorFlow."""
    if name in _NAMESPACES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        if name not in _ON_ANY_BACKEND:
            require_tensorflow(f"keras_landmarks.{name}")
        return getattr(importlib.import_module(f"{__name__}._workflows.{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
