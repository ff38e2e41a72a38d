"""The demo, which trains on generated phantoms and then evaluates, draws and exports the model."""

import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_landmarks._environment import import_keras
from keras_landmarks._files import free_path, require_writable
from keras_landmarks._progress import note
from keras_landmarks._reports.sheet import write_sheet
from keras_landmarks._tasks.findings import Gallery
from keras_landmarks._training.recipes import with_training
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.team import Team
from keras_landmarks._workflows.evaluate import write_evaluation
from keras_landmarks._workflows.export import export
from keras_landmarks._workflows.load import load
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.training_run import recipe_for, train_recipe

MINUTES = 2.5
TRAINING_SEEDS, UNSEEN_SEEDS = range(40), range(100, 110)
SETTINGS = {"training.held_back": 0.1}


def demo(output: str | Path | None, minutes: float | None, settings: Mapping[str, Any]) -> Path:
    started = time.monotonic()
    run = RunFolder(Path(output or free_path(Path("runs") / "demo")))
    run.refuse_unless_empty()
    require_writable(run.path)
    note(f"The demo trains on generated phantoms, into {run.path}. It takes 3 to 5 minutes.")
    import_keras()
    from keras_landmarks.data import write_phantoms

    training, unseen = run.path / "phantoms" / "train", run.path / "phantoms" / "unseen"
    write_phantoms(training, TRAINING_SEEDS)
    sample = write_phantoms(unseen, UNSEEN_SEEDS)[0]
    recipe = recipe_for(training, "landmarks", {**SETTINGS, **settings})
    if minutes or "training.steps" not in settings:
        recipe = with_training(recipe, minutes=minutes or MINUTES)
    train_recipe(recipe, run, Team(), started)

    model = load(run.model)
    task, predictor = open_predictor(model)
    data = task.data_settings(unseen, {})
    evaluation = task.evaluate(predictor, task.evaluation_examples(data, predictor), data)
    write_evaluation(RunFolder(run.path / "unseen"), "The demo on unseen phantoms", evaluation)
    gallery = [section for section in evaluation.sections if isinstance(section, Gallery)][-1]
    write_sheet(run.path / "slices.png", gallery.title, gallery.pictures)
    error = evaluation.metrics["mean_error_mm"]
    note(f"Mean error on {len(UNSEEN_SEEDS)} unseen phantoms: {error:.2f} voxels (of 1 mm).")

    for name in ("saved_model", "model.tflite"):
        done = export(model, run.path / name, data=sample)
        note(f"{done.path} agrees with Keras within {done.difference:.1e} voxels.")

    command = ["keras-landmarks", "predict", run.path, sample, "--output", run.path / "predicted"]
    note(f"See {run.path / 'slices.png'}, then try:\n  {shlex.join(map(str, command))}")
    return run.path
