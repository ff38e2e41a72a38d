"""Runs a recipe from the first data check to a finished run folder."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_landmarks._environment import import_keras
from keras_landmarks._errors import InputError
from keras_landmarks._files import held_folder, is_out_of_space
from keras_landmarks._progress import Remarks, copied_to, note, say
from keras_landmarks._reports.page import remarks_table, without_folders
from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.findings import Curve, Curves, Table
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._tasks.registry import TASKS, task_for_data, task_named
from keras_landmarks._tasks.task import Evaluation, Task, TrainingPlan
from keras_landmarks._training.best_model import repair_model
from keras_landmarks._training.checkpoint import Position, read_position
from keras_landmarks._training.log import RunLog
from keras_landmarks._training.recipes import make_recipe, read_recipe, recipe_content, write_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.schedule import CLOSING_VALIDATIONS, VALIDATION_SHARE, limit_sample
from keras_landmarks._training.team import Team
from keras_landmarks._workflows.check import findings_of
from keras_landmarks._workflows.evaluate import write_evaluation
from keras_landmarks._workflows.folds import outside_fold
from keras_landmarks._workflows.load import load, model_path
from keras_landmarks._workflows.splitting import split_examples, stored_split
from keras_landmarks._workflows.trained_on import fingerprints, trained_on

if TYPE_CHECKING:
    import keras


def recipe_for(source: Path, task: str | None, settings: Mapping[str, Any]) -> Recipe:
    if source.suffix.lower() == ".toml" and source.is_file():
        return read_recipe(source, settings)
    chosen = task_named(task.strip().lower(), "--task") if task else task_for_data(source)
    content = {"task": chosen.name, "data": {"path": source}}
    return make_recipe(content, {**chosen.settings_for_folders, **settings}, "The settings")


def train_recipe(
    recipe: Recipe, run: RunFolder, team: Team, started: float, *, resuming: bool = False
) -> None:
    def take_folder() -> None:
        with _explaining_a_full_disk(run):
            held.enter_context(held_folder(run.path))
            if not resuming:
                # This precedes the slow start-up, so that a kill during it leaves a run to resume.
                starting.enter_context(run.claimed())
                write_recipe(run.recipe, recipe)
            elif run.checkpoint.exists():
                read_position(run.checkpoint)

    remarks, log = Remarks(), RunLog()
    # Runs get passed on, so the log names no folder.
    with ExitStack() as held, copied_to(lambda message: log.add(without_folders(message))):
        with ExitStack() as starting:
            team.chief(take_folder)
            with remarks.gathered():
                plan, split = _agreed_plan(recipe, run, team, resuming)
        from keras_landmarks._training.loop import Training

        def score_file(model: Path) -> dict[str, float]:
            return _scorer(plan.recipe, split, model)().metrics

        with _explaining_a_full_disk(run):
            with remarks.gathered():
                training = Training(plan, split, run, team, started, score_file)
                training.restore()
                team.chief(lambda: log.open(run.log))
                position = training.fit()
            team.chief(lambda: _finish(plan.recipe, split, run, position, remarks))


def _agreed_plan(
    recipe: Recipe, run: RunFolder, team: Team, resuming: bool
) -> tuple[TrainingPlan, Split]:
    plans = []

    def make() -> str:
        if not recipe.data.path.exists():
            advice = " Name the data where it lies now: train DATA --output RUN --resume."
            raise InputError(f"{recipe.data.path} does not exist.{advice if resuming else ''}")
        plan, split = _plan(recipe, run)
        plans.append((plan, split))
        facts = [split.ids, recipe_content(plan.recipe) | {"data": None}]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    if len(set(team.each(make))) > 1:
        raise InputError(f"The workers have different data. Each needs all of {recipe.data.path}.")
    return plans[0]


def _plan(recipe: Recipe, run: RunFolder) -> tuple[TrainingPlan, Split]:
    task = TASKS[recipe.task]
    say(f"Checking {recipe.data.path} for the {task.name} task.")
    findings = findings_of(task, recipe.data)
    if errors := [str(finding) for finding in findings if finding.severity == "error"]:
        raise InputError("\n".join([f"{recipe.data.path} cannot be trained on:", *errors]))
    for finding in findings:
        note(finding.text)
    origin = _origin(recipe.training.start, run)
    start = load(origin) if origin else None
    start_metadata: Any = getattr(start, "metadata", {})
    examples = outside_fold(
        task, task.training_examples(recipe.data, start_metadata), recipe.training
    )
    split = split_examples(examples, recipe.training, task.most_held_back)
    if run.checkpoint.exists() and len({x.source for x in examples}) < len(examples):
        split = stored_split(examples, read_position(run.checkpoint).split) or split
    held_back = len(split.held_back) if split.is_disjoint else "none"
    found, trained_count = task.describe(examples), len(split.trained)
    say(f"Found {found}. It trains on {trained_count}, and holds back {held_back}.")
    import_keras()
    import keras

    keras.utils.set_random_seed(recipe.training.seed)
    plan = task.plan(recipe, split, start)
    _say_chosen(task, recipe, plan.recipe)

    trained = set(fingerprints(task, split.trained))
    if origin:
        trained |= trained_on(origin, start_metadata, task, recipe.data)
    stated: Metadata = {
        "task": task.name,
        "input": task.inputs.of(examples[0].source).gives,
        "trained_on": "".join(sorted(trained)),
    }

    def deliver() -> keras.Model:
        model = plan.deliver()
        model.metadata |= stated
        return model

    return replace(plan, deliver=deliver), split


def _say_chosen(task: Task, given: Recipe, filled: Recipe) -> None:
    values = {key: attrgetter(key)(filled) for key in task.main_settings}
    chosen = [f"{key} = {x}" for key, x in values.items() if x != attrgetter(key)(given)]
    if chosen:
        say(f"Chosen from the data: {', '.join(chosen)}. recipe.toml has every setting.")


def _origin(start: str | None, run: RunFolder) -> str | Path | None:
    """Finds the model to start from. If that is gone, the run's own model has the same shape."""
    try:
        return start and model_path(start)
    except InputError:
        if run.checkpoint.exists() and repair_model(run):
            return run.model
        raise


def _finish(
    recipe: Recipe, split: Split, run: RunFolder, position: Position, remarks: Remarks
) -> None:
    with remarks.gathered():
        evaluation = _final_scores(recipe, split, run.model)
    history = position.history
    rows: list[list[Any]] = [[row.get(key, "") for key in history[-1]] for row in history]
    evaluation.sections[:0] = [
        remarks_table(remarks, recipe.data.path),
        _curves(position, split),
        Table("Validations", list(history[-1]), rows),
    ]
    write_evaluation(run, f"{run.path.resolve().name} on {split.scored_on}", evaluation)
    note(f"Wrote {run.model} and {run.report}")


def _curves(position: Position, split: Split) -> Curves:
    curves = [Curve("loss", [(step, total / count) for step, count, total in position.stretches])]
    for name in position.history[-1]:
        if name not in ("step", "minutes", "loss"):
            points = [(row["step"], row[name]) for row in position.history if name in row]
            curves.append(Curve(f"{name} on {split.scored_on}", points))
    return Curves("Training, by step", curves)


def _scorer(recipe: Recipe, split: Split, model: Path) -> Callable[[], Evaluation]:
    """Returns a function that scores the saved model on the split's current sample."""
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    predictor = KerasRuntime(load(model))
    return lambda: TASKS[recipe.task].evaluate(predictor, split.sample.chosen(), recipe.data)


def _final_scores(recipe: Recipe, split: Split, model: Path) -> Evaluation:
    sample, score = split.sample, _scorer(recipe, split, model)
    sample.limit = None
    if minutes := recipe.training.minutes:
        seconds = CLOSING_VALIDATIONS * VALIDATION_SHARE * 60 * minutes
        limit_sample(sample, score, seconds)
    if sample.limit:
        note(
            f"To end in time, these scores are of {sample.limit} of the {len(sample.examples)} "
            "held-back examples. `evaluate` scores them all."
        )
    return score()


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
