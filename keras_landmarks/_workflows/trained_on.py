"""Recognises the examples that a model was trained on by their content, wherever they are now."""

import base64
import hashlib
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._progress import caught_warnings, note, track
from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.recipe import DataSettings
from keras_landmarks._tasks.task import Task
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks._training.recipes import read_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._workflows.ledger import digest
from keras_landmarks._workflows.load import Model, model_path

# 48 bits in base 64. A new example matches one of a million others by chance once in 280 million.
FINGERPRINT_LENGTH = 8


def fingerprints(task: Task, examples: Sequence[Example | Path]) -> list[str]:
    """An unreadable example gets "", so that its reader can give the better error later."""

    @cache
    def digests(source: Path) -> list[str]:
        sizes = {file: file.stat().st_size for file in task.inputs.files_of(source)}
        # Renaming a scan changes its small header file, and may reorder its slices.
        least = max(sizes.values(), default=0) / 2
        return sorted(digest(file) for file, size in sizes.items() if size >= least)

    found = []
    for x in track(examples, "Recognising examples"):
        try:
            parts = digests(x) if isinstance(x, Path) else x.content(partial(digests, x.source))
        except (InputError, OSError):
            parts = []
        code = base64.b64encode(hashlib.sha256("".join(parts).encode()).digest()).decode()
        found.append(code[:FINGERPRINT_LENGTH] if parts else "")
    return found


def trained_on(model: Model, metadata: Metadata, task: Task, data: DataSettings) -> set[str]:
    """Returns the fingerprints of MODEL's training examples, which may have moved to `data`."""
    if isinstance(text := metadata.get("trained_on"), str):
        starts = range(0, len(text), FINGERPRINT_LENGTH)
        return {text[start : start + FINGERPRINT_LENGTH] for start in starts}
    if not isinstance(model, str | Path):
        return set()
    run = RunFolder(model_path(model).parent)
    return set(fingerprints(task, _named_by_folder(run, task, data))) - {""}


def unseen(task: Task, trained: Collection[str], examples: list[Example]) -> list[Example]:
    """Leaves out the examples whose fingerprints are in `trained`."""
    if not trained or not examples:
        return examples
    known = fingerprints(task, examples)
    chosen = list(compress(examples, (fingerprint not in trained for fingerprint in known)))
    if not chosen:
        raise InputError(
            f"Every example in {examples[0].source.parent} is among the model's training data, so "
            "its scores would be too hopeful. Give other data, or pass --include-trained."
        )
    if left_out := len(examples) - len(chosen):
        note(
            f"Left out {left_out} of the {len(examples)} examples, which the model was trained on. "
            "--include-trained scores them too."
        )
    return chosen


def _named_by_folder(run: RunFolder, task: Task, data: DataSettings) -> list[Path]:
    """The first release kept no fingerprints, so this uses the recipe's data and stored names."""
    try:
        recipe = read_recipe(run.recipe, {})
    except (InputError, OSError):
        return []
    if recipe.task != task.name or not run.model.exists():
        return []
    names = set()
    with suppress(InputError, OSError):
        names = set(read_position(run.checkpoint).split[0])
    files = _training_part(task, recipe.data)
    if not names:
        # Zoo folders have no history and need no warning: their data is not the user's.
        if not files and run.history.exists():
            warnings.warn(
                f"{run.path} has no checkpoint and its data has moved, so examples that it was "
                f"trained on cannot be left out. Correct the path in {run.recipe}.",
                stacklevel=2,
            )
        return files
    if names.isdisjoint(file.name for file in files):
        files = _training_part(task, data)
        # Other data sets have a 0.png too, so all the names must be there.
        if not names <= {file.name for file in files}:
            return []
    return [file for file in files if file.name in names]


def _training_part(task: Task, data: DataSettings) -> list[Path]:
    with suppress(InputError, OSError), caught_warnings():
        if data.path.exists():
            return task.training_sources(data) or task.find_inputs(data.path)
    return []
