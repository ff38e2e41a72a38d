"""The warnings and errors that every reader uses."""

import warnings
from pathlib import Path

from keras_landmarks._errors import InputError


def warn(message: str) -> None:
    """Attributes the warning to whatever called the function that found the problem."""
    warnings.warn(message, stacklevel=3)


def truncated(path: Path) -> InputError:
    return InputError(
        f"{path} is truncated or damaged: it holds less than its header says. Copy it again."
    )
