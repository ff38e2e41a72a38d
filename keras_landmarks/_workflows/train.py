"""Training into a run folder."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_landmarks._environment import import_keras
from keras_landmarks._errors import InputError
from keras_landmarks._files import free_path, held_folder, require_writable
from keras_landmarks._progress import note
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._training.best_model import repair_model
from keras_landmarks._training.recipes import (
    is_local_model,
    make_recipe,
    read_recipe,
    recipe_content,
)
from keras_landmarks._training.run_folder import RunFolder, is_whole
from keras_landmarks._training.team import Team, read_cluster
from keras_landmarks._workflows.demo import demo
from keras_landmarks._workflows.training_run import recipe_for, train_recipe


def train(
    source: str | Path | None = None,
    output: str | Path | None = None,
    *,
    minutes: float | None = None,
    resume: bool = False,
    start: str | Path | None = None,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **data_options: Any,
) -> Path:
    """Trains a model, and gives its run folder.

    It uses all local GPUs, or the workers that `TF_CONFIG` names. Each worker makes the same call,
    and only the chief writes the folder.

    Args:
        source: A recipe file or a data folder. With none, the demo on generated phantoms runs.
        output: The run folder. By default a new one under `runs`.
        minutes: Fits the whole run, the learning rate's decay included, into this time.
        resume: Goes on with the unfinished run in `output`. Then `source` only says where the
            data lies now.
        start: A model to fine-tune.
        task: Needed only for a folder that holds data of several tasks.
        settings: Recipe values by "table.key".
        data_options: Keys of the recipe's `[data]` table, such as `points` or `masks`.
    """
    started = time.monotonic()
    settings = command_settings(settings, minutes, data_options)
    if start is not None:
        is_local = is_local_model(Path(start))
        settings["training.start"] = str(Path(start).resolve() if is_local else start)
    cluster = read_cluster()
    if source is None and not resume:
        if cluster:
            raise InputError("The demo runs on one machine. Unset TF_CONFIG, or name the data.")
        return demo(output, minutes, settings)

    if resume and output is None:
        raise InputError("--resume needs the run folder as --output.")
    run = RunFolder(Path(output or free_path(Path("runs") / Path(source or "").resolve().stem)))
    team = Team()
    if cluster:
        import_keras()
        from keras_landmarks._training.workers import Workers

        team = Workers(cluster)

    def decide() -> tuple[bool, dict[str, Any]] | None:
        """Returns whether the run is resumed, and its recipe, or None if it is finished."""
        if resume and run.metrics.exists() and has_its_model(run):
            return None
        if resume and run.recipe.exists():
            return True, recipe_content(read_recipe(run.recipe, settings))
        if source is None:
            raise InputError(f"{run.path} holds no run to resume. Name the recipe or the data.")
        run.refuse_unless_empty()
        require_writable(run.path)
        return False, recipe_content(recipe_for(Path(source), task, settings))

    with team.watched():
        decision = team.chief(decide)
        if decision is None:
            note(f"{run.path} is finished already.")
            return run.path
        resuming, content = decision
        recipes = []
        team.each(lambda: recipes.append(_with_own_data(content, source, settings)))
        train_recipe(recipes[0], run, team, started, resuming=resuming)
    return run.path


def command_settings(
    settings: Mapping[str, Any] | None, minutes: float | None, data_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Joins the recipe values that a command was given, by "table.key"."""
    if minutes is not None and not 0 < minutes < float("inf"):
        raise InputError(f"--minutes must be a positive number. Received: {minutes}")
    timed = {} if minutes is None else {"training.minutes": minutes}
    return {**(settings or {}), **{f"data.{key}": x for key, x in data_options.items()}, **timed}


def has_its_model(run: RunFolder) -> bool:
    """Returns False if a finished run must be reopened to remake its model from the checkpoint."""
    if is_whole(run.model):
        return True
    if not run.checkpoint.exists():
        raise InputError(
            f"{run.model} is damaged or missing, and no checkpoint is left to restore it from."
        )
    with held_folder(run.path):
        return repair_model(run)


def _with_own_data(
    content: dict[str, Any], source: str | Path | None, settings: Mapping[str, Any]
) -> Recipe:
    """Returns the run's recipe with this command's data paths, which differ between machines."""
    own = {key: value for key, value in settings.items() if key.startswith("data.")}
    if source is not None:
        data = recipe_for(Path(source), content["task"], settings).data
        own |= {f"data.{key}": path for key, path in data if isinstance(path, Path)}
    return make_recipe(content, own, "The settings")
