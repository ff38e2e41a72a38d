"""Scoring a model on labelled data."""

from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_json
from keras_landmarks._reports.page import summary, write_report
from keras_landmarks._tasks.task import Evaluation
from keras_landmarks._training.recipes import make_data
from keras_landmarks._training.run_folder import FORMAT, RunFolder
from keras_landmarks._workflows.load import Model, open_predictor


def evaluate(
    model: Model, data: str | Path, *, output: str | Path | None = None, **data_options: Any
) -> dict[str, float]:
    """Scores MODEL on DATA. With `output`, writes `metrics.json` and `report.html` there."""
    if not Path(data).exists():
        raise InputError(f"{data} does not exist.")
    if output is not None:
        RunFolder(Path(output)).refuse_unless_empty()
    task, predictor = open_predictor(model)
    evaluation = task.evaluate(predictor, make_data(task, Path(data), data_options))
    if output is not None:
        name = Path(model).name if isinstance(model, str | Path) else model.name
        write_evaluation(
            RunFolder(Path(output)), f"{name} on {Path(data).resolve().name}", evaluation
        )
    return evaluation.metrics


def write_evaluation(folder: RunFolder, title: str, evaluation: Evaluation) -> None:
    write_report(folder.report, title, [summary(evaluation), *evaluation.sections])
    write_json(folder.metrics, {"format": FORMAT, "title": title, "metrics": evaluation.metrics})
