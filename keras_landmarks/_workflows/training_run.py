"""From a recipe to a finished run folder."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError
from keras_landmarks._files import is_out_of_space
from keras_landmarks._progress import note
from keras_landmarks._tasks import all_tasks, task_for_data
from keras_landmarks._tasks.findings import Table
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks._training.recipes import make_recipe, read_recipe, with_training, write_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.team import Team
from keras_landmarks._workflows.evaluate import write_evaluation
from keras_landmarks._workflows.load import load


def recipe_for(source: Path, task: str | None, settings: Mapping[str, Any]) -> Recipe:
    if source.suffix.lower() == ".toml" and source.is_file():
        return read_recipe(source, settings)
    content = {"task": task or task_for_data(source).name, "data": {"path": source}}
    return make_recipe(content, settings, "The settings")


def train_recipe(
    recipe: Recipe,
    run: RunFolder,
    minutes: float | None,
    started: float,
    *,
    resuming: bool = False,
    team: Team | None = None,
) -> None:
    team = team or Team()
    recipe = with_training(recipe, minutes=minutes or recipe.training.minutes)

    def take_folder() -> None:
        with _explaining_a_full_disk(run):
            held.enter_context(run.held())
            if not resuming:
                # Before the slow start-up, so that a kill during it leaves a run to resume.
                starting.enter_context(run.claimed())
                write_recipe(run.recipe, recipe)
            elif run.checkpoint.exists():
                read_position(run.checkpoint)

    with ExitStack() as held:
        with ExitStack() as starting:
            team.chief(take_folder)
            plan = _agreed_plan(recipe, team)
        from keras_landmarks._training.loop import fit

        with _explaining_a_full_disk(run):
            history = fit(plan, run, team, started)
            team.chief(lambda: _finish(plan, run, history))


def _agreed_plan(recipe: Recipe, team: Team) -> TrainingPlan:
    plans = []

    def make() -> str:
        plans.append(plan := _plan(recipe))
        facts = [plan.split, plan.recipe.model_dump(mode="json", exclude={"data"})]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    if len(set(team.each(make))) > 1:
        raise InputError(f"The workers have different data. Each needs all of {recipe.data.path}.")
    return plans[0]


def _plan(recipe: Recipe) -> TrainingPlan:
    task = all_tasks()[recipe.task]
    if not recipe.data.path.exists():
        raise InputError(f"{recipe.data.path} does not exist.")
    findings = task.check(recipe.data)
    if errors := [str(finding) for finding in findings if finding.severity == "error"]:
        raise InputError("\n".join([f"{recipe.data.path} cannot be trained on:", *errors]))
    for finding in findings:
        note(str(finding))
    import keras

    start = load(recipe.training.start) if recipe.training.start else None
    keras.utils.set_random_seed(recipe.training.seed)
    return task.plan(recipe, start)


def _finish(plan: TrainingPlan, run: RunFolder, history: list[dict[str, float]]) -> None:
    from keras_landmarks._export.runtimes import KerasRuntime

    evaluation = plan.assess(KerasRuntime(load(run.model)))
    rows: list[list[Any]] = [list(row.values()) for row in history]
    evaluation.sections.insert(0, Table("Training", list(history[0]), rows))
    write_evaluation(run, f"{run.path.resolve().name} on held-back data", evaluation)
    note(f"Wrote {run.model} and {run.report}")


@contextmanager
def _explaining_a_full_disk(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_out_of_space(error):
            raise
        raise OSError(
            f"Cannot write {error.filename or run.path}: {error.strerror}. What the run saved "
            "before is intact. Free some space, and repeat the command with --resume."
        ) from error
