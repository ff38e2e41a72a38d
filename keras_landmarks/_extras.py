"""Imports the packages of an optional extra, or says how to install them."""

import importlib
from typing import Any

from keras_landmarks._errors import InputError


def import_extra(module: str, extra: str, reason: str) -> Any:
    """`reason` starts the message, as in "skull.ply is a mesh"."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise InputError(
            f'{reason}, which needs {package}. Run: pip install "keras-landmarks[{extra}]"'
        ) from None
