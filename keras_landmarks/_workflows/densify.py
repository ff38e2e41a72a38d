"""From a saved patch classifier to a saved per-pixel model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_landmarks._errors import InputError
from keras_landmarks._files import refuse_existing, written_whole
from keras_landmarks._workflows.load import Model, load

if TYPE_CHECKING:
    import keras


def densify(
    model: Model,
    output: str | Path,
    *,
    padding: str = "same",
    patch_size: int | Sequence[int] | None = None,
    sliding_window: bool = False,
) -> keras.Model:
    """Writes and returns a model that gives the patch classifier's answer at every pixel.

    Args:
        model: The patch classifier.
        output: A new `.keras` file.
        padding, patch_size: As for `models.to_fully_convolutional`.
        sliding_window: Use `models.SlidingWindow`, which is slow but takes any classifier.

    Example:
        >>> import tempfile
        >>> stack = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        >>> classifier = keras.Sequential([keras.Input((5, 5, 3)), *stack])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     densify(classifier, f"{folder}/dense.keras").output.shape
        (None, None, None, 2)
    """
    output = Path(output)
    if output.suffix != ".keras":
        raise InputError(f"{output} must end in .keras. `export` writes the other formats from it.")
    refuse_existing(output)
    classifier = load(model)
    from keras_landmarks.models._dense.convert import ADVICE
    from keras_landmarks.models.sliding_window import SlidingWindow
    from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional

    convert = SlidingWindow if sliding_window else to_fully_convolutional
    try:
        dense = convert(classifier, padding=padding, patch_size=patch_size)
    except ValueError as error:
        source = f"{model}: " if isinstance(model, str | Path) else ""
        hint = " Pass --sliding-window to use it." if ADVICE in str(error) else ""
        raise InputError(f"{source}{error}{hint}") from error
    with written_whole(output) as temporary:
        dense.save(temporary)
    return dense
