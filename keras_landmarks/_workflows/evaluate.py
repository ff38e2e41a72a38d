"""Scoring a model on labelled data."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import held_folder, write_json, write_text
from keras_landmarks._progress import Remarks, printable
from keras_landmarks._reports.page import remarks_table, summary, write_report
from keras_landmarks._tasks.registry import task_for_labels
from keras_landmarks._tasks.task import Evaluation, Task
from keras_landmarks._training.run_folder import FORMAT, RunFolder
from keras_landmarks._workflows.load import Model, model_name, model_path
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.trained_on import trained_on, unseen
from keras_landmarks.io.points.csv_text import csv_text


def evaluate(
    model: Model,
    data: str | Path,
    *,
    output: str | Path | None = None,
    include_trained: bool = False,
    **data_options: Any,
) -> dict[str, float]:
    """Scores MODEL on DATA. With `output`, writes `metrics.json` and `report.html` there.

    Examples that the model was trained on are left out, unless `include_trained` or
    `split="train"` asks for them. For landmarks it also writes `points.csv`, and MODEL may be a
    folder of points or a TPS file, such as a second rater's.
    """
    path = Path(data)
    if not path.exists():
        raise InputError(f"{data} does not exist.")
    folder = None if output is None else RunFolder(Path(output))
    with held_folder(folder.path) if folder else nullcontext():
        if folder:
            folder.refuse_unless_empty()
        remarks = Remarks()
        with remarks.gathered():
            if rated := _task_of_labels(model):
                settings = rated.data_settings(path, data_options)
                evaluation = rated.compare_labels(Path(model), settings)
            else:
                evaluation = _score_model(model, path, include_trained, data_options)
        if folder:
            evaluation.sections.insert(0, remarks_table(remarks, path))
            write_evaluation(folder, f"{model_name(model)} on {path.resolve().name}", evaluation)
    return evaluation.metrics


def _task_of_labels(model: Model) -> Task | None:
    """A run folder may hold points too, and is still a model."""
    if not isinstance(model, str | Path) or not Path(model).exists():
        return None
    try:
        is_model = model_path(model).suffix.lower() != ".tps"
    except InputError:
        is_model = False
    return None if is_model else task_for_labels(Path(model))


def _score_model(
    model: Model, path: Path, include_trained: bool, options: dict[str, Any]
) -> Evaluation:
    task, predictor = open_predictor(model)
    settings = task.data_settings(path, options)
    is_asked = include_trained or getattr(settings, "split", None) == "train"
    trained = set() if is_asked else trained_on(model, predictor.metadata, task, settings)
    examples = unseen(task, trained, task.evaluation_examples(settings, predictor))
    if not examples:
        raise InputError(f"{path} holds no labelled example.")
    return task.evaluate(predictor, examples, settings)


def read_metrics(folder: RunFolder) -> dict[str, float]:
    return json.loads(folder.metrics.read_bytes())["metrics"]


def write_evaluation(folder: RunFolder, title: str, evaluation: Evaluation) -> None:
    for name, rows in evaluation.tables.items():
        write_text(folder.path / name, csv_text(rows))
    write_report(folder.report, title, [summary(evaluation), *evaluation.sections])
    content = {"format": FORMAT, "title": printable(title), "metrics": evaluation.metrics}
    write_json(folder.metrics, content)
