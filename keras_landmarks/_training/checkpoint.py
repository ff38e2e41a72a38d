"""`checkpoint.npz` holds a run's progress, its latest weights and optimiser, and its best model."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._files import written_whole

# Format 1 lacks the copy of the model, and the fields of `Position` from `first_loss` on.
FORMAT = 2
MOST_STRETCHES = 200
STATE, BEST_MODEL = "state", "best_model"


@dataclass
class Position:
    """A run's progress. With the recipe, it determines the learning rate and the next batch."""

    #: The names of the examples trained on and held back.
    split: list[list[str]]
    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    #: The summed loss of the steps since the last row of the history.
    loss_sum: float = 0.0
    first_loss: float | None = None
    #: The score of the checkpoint's copy of the best model, signed so that higher is better.
    best_score: float | None = None
    #: How many held-back examples a validation scores, where a time limit allowed only some.
    sample_limit: int | None = None
    #: For the report: the last step, the number of steps and their summed loss, of equal stretches.
    stretches: list[list[float]] = field(default_factory=list)

    def add_loss(self, loss: float) -> None:
        self.loss_sum += loss
        stretches = self.stretches
        is_whole = len(stretches) < 2 or stretches[-1][1] == stretches[0][1]
        if is_whole and len(stretches) == MOST_STRETCHES:
            pairs = zip(stretches[::2], stretches[1::2], strict=True)
            stretches[:] = [[b[0], a[1] + b[1], a[2] + b[2]] for a, b in pairs]
        _, count, total = (0, 0, 0.0) if is_whole else stretches.pop()
        stretches.append([self.step, count + 1, total + loss])

    @property
    def validated_step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0


def write_checkpoint(
    path: Path, position: Position, variables: Mapping[str, Any], best_model: bytes
) -> None:
    arrays = {key: variable.numpy() for key, variable in variables.items()}
    arrays[BEST_MODEL] = np.frombuffer(best_model, np.uint8)
    arrays[STATE] = json.dumps({"format": FORMAT, **asdict(position)})
    with written_whole(path) as temporary:
        np.savez(temporary, **arrays)


def read_model(path: Path) -> bytes:
    """Returns the stored copy of the best `model.keras`, or b"" if there is none."""
    if not path.exists():
        return b""
    with _opened(path) as stored:
        return stored[BEST_MODEL].tobytes() if BEST_MODEL in stored else b""


def read_position(path: Path) -> Position:
    with _opened(path) as stored:
        state = json.loads(str(stored[STATE]))
        refuse_newer(state.pop("format"), FORMAT, path)
        return Position(**state)


def read_arrays(path: Path, variables: Mapping[str, Any]) -> list[np.ndarray]:
    """Returns the stored value of each variable, after checking that all the shapes match."""
    with _opened(path) as stored:
        arrays = {key: stored[key] for key in stored if key not in (STATE, BEST_MODEL)}
    stored_shapes = {key: array.shape for key, array in arrays.items()}
    shapes = {key: tuple(variable.shape) for key, variable in variables.items()}
    for key in shapes | stored_shapes:
        if shapes.get(key) != stored_shapes.get(key):
            raise InputError(
                f"{path} is of another network than these settings and data give: {key} is "
                f"{stored_shapes.get(key, 'absent')} there and {shapes.get(key, 'absent')} here. "
                "Resume with the run's own settings, or start a new run."
            )
    return [arrays[key] for key in variables]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            yield stored
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or no checkpoint. Remove it to train from the beginning; "
            "model.keras then stays until a better one is found."
        ) from error
