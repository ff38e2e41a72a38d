"""The files of `export --data`, read as the model's task would read them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.registry import (
    TASKS,
    input_kind_for_model,
    possible_tasks,
    task_for_model,
)


def file_samples(
    predictor: Predictor, path: Path, flags: Mapping[str, Any]
) -> dict[Path, Callable[[], Arrays]]:
    """Gives a reader for each file. It returns the model's inputs, without a batch axis."""
    kind, own = input_kind_for_model(predictor), task_for_model(predictor)
    supplied = [*default_inputs(predictor), *(kind.further_inputs if kind else ())]
    image, *others = [name for name in predictor.inputs if name not in supplied]
    if others or kind is None:
        raise InputError(
            f"The model takes {list(predictor.inputs)}, which {path} cannot supply. "
            "Give --data a .npz file with an array for each."
        )
    # The data may be laid out for another task than the model's, or have no labels at all.
    reader = max(
        (task for task in TASKS.values() if kind.gives in [x.gives for x in task.inputs]),
        key=lambda task: (
            task.recognises(path),
            flags.keys() <= task.data_type.model_fields.keys(),
            task is own,
        ),
    )
    data = reader.data_settings(path, flags)
    sources = reader.training_sources(data) if reader.recognises(path) else []
    sources = [source for source in sources if reader.inputs.of(source).gives == kind.gives]
    kinds = reader.inputs.giving(kind.gives)
    sources = sources or kinds.find(path / "train" if (path / "train").is_dir() else path)
    if not sources:
        raise InputError(f"{path} holds no {kind.gives}{'es' if kind.gives == 'mesh' else 's'}.")

    def fitted(read: Callable[[], Arrays]) -> Arrays:
        arrays = read()
        return arrays | {image: own.fitted_sample(predictor, arrays[image])} if own else arrays

    readers = (kinds.of(x).samples(predictor, image, x, data) for x in dict.fromkeys(sources))
    return {name: partial(fitted, read) for some in readers for name, read in some.items()}


def default_inputs(predictor: Predictor) -> dict[str, float]:
    return {k: v for task in possible_tasks(predictor) for k, v in task.default_inputs.items()}
