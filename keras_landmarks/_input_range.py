"""What a model of floats expects for black and for white, which its weights do not tell."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

from keras_landmarks._errors import InputError

#: In a model's metadata: [black, white].
INPUT_RANGE: Final = "input_range"
#: In a model's metadata: true if it takes a file's values as they are, and scales them itself.
STORED_VALUES: Final = "stored_values"

HOW_TO_STATE = "State its values for black and white with --input-range, such as 0,1 or 0,255."


def parse_range(given: str | Sequence[float]) -> list[float]:
    """[black, white], from a pair or from text such as "0,1"."""
    try:
        parts = given.strip("()[] ").split(",") if isinstance(given, str) else given
        black, white = map(float, parts)
    except (TypeError, ValueError):
        black = white = math.nan
    if not -math.inf < black < white < math.inf:
        raise InputError(
            "--input-range is the model's values for black and for white, the lower first, such "
            f"as 0,1 or -1,1. Received: {given!r}"
        )
    return [black, white]


def states_units(metadata: Mapping[str, Any]) -> bool:
    """Whether a file's pixels can be given to a model of floats that has this metadata."""
    return any(metadata.get(key) for key in (INPUT_RANGE, STORED_VALUES, "intensity_range"))
