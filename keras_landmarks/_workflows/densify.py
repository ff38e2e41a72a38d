"""Converts a saved patch classifier into a saved per-pixel model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_landmarks._errors import InputError
from keras_landmarks._files import prepare_output, written_whole
from keras_landmarks._input_range import HOW_TO_STATE
from keras_landmarks._progress import note
from keras_landmarks._runtimes.metadata import lacks_units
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
    input_range: str | Sequence[float] | None = None,
) -> keras.Model:
    """Writes and returns a model that gives the patch classifier's answer at every pixel.

    Args:
        model: The patch classifier, which may be a Keras 2 `.h5` file.
        output: A new `.keras` file.
        padding, patch_size: As for `models.to_fully_convolutional`.
        sliding_window: Use `models.SlidingWindow`, which is slow but takes any classifier.
        input_range: The values that the classifier expects for black and for white, such as
            (0, 1). It stays with the model and its exports, and `predict` reads files into it.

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
    prepare_output(output)
    classifier = load(model)
    from keras_landmarks._runtimes.keras_model import described, input_specs, metadata_of
    from keras_landmarks.models._dense.convert import ADVICE
    from keras_landmarks.models.sliding_window import SlidingWindow
    from keras_landmarks.models.to_fully_convolutional import to_fully_convolutional

    convert = SlidingWindow if sliding_window else to_fully_convolutional
    try:
        dense = convert(classifier, padding=padding, patch_size=patch_size, input_range=input_range)
    except ValueError as error:
        source = f"{model}: " if isinstance(model, str | Path) else ""
        hint = " Pass --sliding-window to use it." if ADVICE in str(error) else ""
        raise InputError(f"{source}{error}{hint}") from error
    if lacks_units(metadata_of(dense), described(input_specs(dense))):
        note(f"The classifier takes floats, and predict needs to know which. {HOW_TO_STATE}")
    with written_whole(output, replace=False) as temporary:
        dense.save(temporary)
    return dense
