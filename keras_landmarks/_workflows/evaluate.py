"""Scoring a model on labelled data."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import held_folder, write_json
from keras_landmarks._progress import Remarks, printable
from keras_landmarks._reports.page import remarks_table, summary, write_report
from keras_landmarks._tasks.task import Evaluation
from keras_landmarks._training.run_folder import FORMAT, RunFolder
from keras_landmarks._workflows.load import Model
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.trained_on import trained_on, unseen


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
    `split="train"` asks for them.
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
            task, predictor = open_predictor(model)
            settings = task.data_settings(path, data_options)
            is_asked = include_trained or getattr(settings, "split", None) == "train"
            trained = set() if is_asked else trained_on(model, predictor.metadata, task, settings)
            examples = unseen(task, trained, task.evaluation_examples(settings, predictor))
            if not examples:
                raise InputError(f"{data} holds no labelled example.")
            evaluation = task.evaluate(predictor, examples, settings)
        if folder:
            name = Path(model).name if isinstance(model, str | Path) else model.name
            evaluation.sections.insert(0, remarks_table(remarks, path))
            write_evaluation(folder, f"{name} on {path.resolve().name}", evaluation)
    return evaluation.metrics


def write_evaluation(folder: RunFolder, title: str, evaluation: Evaluation) -> None:
    write_report(folder.report, title, [summary(evaluation), *evaluation.sections])
    content = {"format": FORMAT, "title": printable(title), "metrics": evaluation.metrics}
    write_json(folder.metrics, content)
