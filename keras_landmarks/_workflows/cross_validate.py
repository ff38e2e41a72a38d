"""Scores every example by a model that never saw its group."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import held_folder
from keras_landmarks._progress import Remarks, note
from keras_landmarks._reports.page import remarks_table
from keras_landmarks._tasks.findings import Row, Table
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._tasks.registry import TASKS
from keras_landmarks._tasks.task import Evaluation
from keras_landmarks._training.recipes import read_recipe, with_training, write_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.team import Team, read_cluster
from keras_landmarks._workflows.evaluate import read_metrics, write_evaluation
from keras_landmarks._workflows.folds import fold_examples
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.train import command_settings, has_its_model
from keras_landmarks._workflows.trained_on import fingerprints, trained_on
from keras_landmarks._workflows.training_run import recipe_for, train_recipe

MOST_FOLDS = 1000


def cross_validate(
    data: str | Path,
    output: str | Path,
    *,
    folds: int = 5,
    minutes: float | None = None,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **data_options: Any,
) -> dict[str, float]:
    """Trains one model for each fold, and scores each example by the model that did not see it.

    After a kill or Ctrl-C, the same call goes on where it stopped.

    Args:
        data: A data folder or a recipe file.
        output: Gets a run folder for each fold, and `metrics.json` and `report.html` for them all.
        folds: Examples are dealt into this many parts. Those of one group stay together.
        minutes: The time for each fold.
        task, settings, data_options: As for `train`.
    """
    if not 2 <= folds <= MOST_FOLDS:
        raise InputError(f"--folds must be from 2 to {MOST_FOLDS}. Received: {folds}")
    if read_cluster():
        raise InputError("cross-validate runs on one machine. Unset TF_CONFIG.")
    settings = command_settings(settings, minutes, data_options)
    recipe = with_training(recipe_for(Path(data), task, settings), folds=folds)
    folder = RunFolder(Path(output))
    runs = [RunFolder(folder.path / f"fold-{number + 1}") for number in range(folds)]
    with held_folder(folder.path):
        if runs[0].recipe.exists():
            _require_same(read_recipe(folder.recipe, {}), recipe, folder)
        else:
            _claim(folder, recipe)
        if folder.metrics.exists():
            note(f"{folder.path} is finished already.")
            return read_metrics(folder)
        try:
            for number, run in enumerate(runs, 1):
                _train_fold(with_training(recipe, fold=number), run)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Repeat the command to go on.") from None
        finally:
            if not runs[0].recipe.exists():
                folder.recipe.unlink()
        remarks = Remarks()
        with remarks.gathered():
            evaluation = _pooled_scores(recipe, runs)
        evaluation.sections.insert(0, remarks_table(remarks, recipe.data.path))
        title = f"{folds}-fold cross-validation of {recipe.data.path.resolve().name}"
        write_evaluation(folder, title, evaluation)
    return evaluation.metrics


def _claim(folder: RunFolder, recipe: Recipe) -> None:
    # A kill may have come between writing this recipe and the first fold's.
    if not (folder.recipe.exists() and read_recipe(folder.recipe, {}).training.folds):
        folder.refuse_unless_empty(resumable=False)
    elif folder.model.exists() or folder.metrics.exists():
        raise InputError(f"{folder.path} already exists. Choose another --output.")
    write_recipe(folder.recipe, recipe)


def _require_same(stored: Recipe, given: Recipe, folder: RunFolder) -> None:
    """The data may have moved. `_pooled_scores` notices if it has changed."""
    old, new = (recipe.model_dump() for recipe in (stored, given))
    changed = [
        f"{name}.{key} was {old.get(name, {}).get(key)}"
        for name, table in new.items()
        if isinstance(table, dict)
        for key, value in table.items()
        if not isinstance(value, Path) and key != "start" and old.get(name, {}).get(key) != value
    ]
    if changed:
        raise InputError(
            f"{folder.path} was begun with other settings: {', '.join(changed)}. Repeat that "
            "command, or choose another --output."
        )


def _train_fold(recipe: Recipe, run: RunFolder) -> None:
    if run.metrics.exists() and has_its_model(run):
        return
    note(f"Fold {recipe.training.fold} of {recipe.training.folds}")
    if resuming := run.recipe.exists():
        paths = {f"data.{key}": path for key, path in recipe.data if isinstance(path, Path)}
        recipe = read_recipe(run.recipe, paths)
    train_recipe(recipe, run, Team(), time.monotonic(), resuming=resuming)


def _pooled_scores(recipe: Recipe, runs: list[RunFolder]) -> Evaluation:
    task, trials = TASKS[recipe.task], []
    rows: list[Row] = []
    predictors = [open_predictor(run.path)[1] for run in runs]
    # With the first model's metadata, the labels take the models' order.
    examples = task.training_examples(recipe.data, predictors[0].metadata)
    dealt = fold_examples(task, examples, recipe.training)
    for run, predictor, own in zip(runs, predictors, dealt, strict=True):
        seen = trained_on(run.path, predictor.metadata, task, recipe.data)
        if not seen.isdisjoint(fingerprints(task, own)):
            raise InputError(
                f"{run.path} was trained on examples that it would now be scored on. Either the "
                "data has changed, or the model that it started from knew them. Start anew."
            )
        trials.append((predictor, own))
        rows += [[example.id, len(trials)] for example in own]
    evaluation = task.score(trials, recipe.data)
    evaluation.sections.append(Table("Folds", ["example", "fold"], rows))
    evaluation.tables["folds.csv"] = [["example", "fold"], *rows]
    return evaluation
