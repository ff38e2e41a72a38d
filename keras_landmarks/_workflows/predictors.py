"""Opens the MODEL argument for a command that runs it, and finds its task."""

import warnings
from functools import cache, partial
from pathlib import Path

from keras_landmarks._environment import import_keras, require_tensorflow
from keras_landmarks._errors import InputError
from keras_landmarks._export.formats import format_at
from keras_landmarks._input_range import STORED_VALUES
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.registry import task_for_model
from keras_landmarks._tasks.task import Task
from keras_landmarks._workflows.load import Model, load, model_path, one_message


def open_predictor(model: Model) -> tuple[Task, Predictor]:
    predictor = _predictor(model)
    task = task_for_model(predictor)
    if task is None:
        raise InputError(f"{model} gives {predictor.output_names}, which are no task's results.")
    if predictor.predates_input_range and not task.letterboxes:
        predictor.metadata[STORED_VALUES] = True
        warnings.warn(
            f"{model} does not say which values it expects. Unless --input-range states them, it "
            "gets those in the files, such as 0 to 255.",
            stacklevel=3,
        )
    return task.for_model(predictor), predictor


def _predictor(model: Model) -> Predictor:
    path = model_path(model) if isinstance(model, str | Path) else None
    if path and (export_format := format_at(path)):
        if export_format.runs_on_tensorflow:
            import_keras()
        with one_message(path):
            return export_format.open(path)
    import_keras()
    require_tensorflow("Each command and export")
    from keras_landmarks._runtimes.graph_cache import CachedModel, can_be_cached

    if path and can_be_cached(path):
        return CachedModel(path, cache(partial(load, path)))
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    return KerasRuntime(load(model))
