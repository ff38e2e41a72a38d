"""The training loop. It follows a schedule, and keeps the best model and a checkpoint on disk."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from threading import Event

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks._progress import note, say
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks._training.best_model import BestModel
from keras_landmarks._training.checkpoint import (
    Position,
    read_arrays,
    read_position,
    write_checkpoint,
)
from keras_landmarks._training.divergence import LossWatch
from keras_landmarks._training.interrupts import deferred_interrupt
from keras_landmarks._training.learner import Learner
from keras_landmarks._training.log import step_display
from keras_landmarks._training.recipes import with_training, write_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.schedule import (
    VALIDATION_SHARE,
    WARM_UP_STEPS,
    Pace,
    Schedule,
    TimeLimit,
    limit_sample,
)
from keras_landmarks._training.team import Team
from keras_landmarks.io.points.csv_text import csv_text

CHECKPOINT_SECONDS = 60


class Training:
    def __init__(
        self,
        plan: TrainingPlan,
        split: Split,
        run: RunFolder,
        team: Team,
        started: float,
        score_file: Callable[[Path], dict[str, float]],
    ) -> None:
        self.plan, self.split, self.run, self.team = plan, split, run, team
        self.best = BestModel(plan, run, score_file)
        self.learner = Learner(plan, team.strategy())
        self.recipe = _with_even_batches(plan.recipe, self.learner.replicas)
        training = self.recipe.training
        decay_from = min(round(training.steps * training.decay_after), training.steps - 1)
        self.schedule = Schedule(training.steps, decay_from)
        self.pace, self.limit = Pace(), None
        if training.minutes and team.is_chief:
            self.limit = TimeLimit(training.minutes, started, training.decay_after)
        self.position = Position(split.ids)
        self.watch: LossWatch | None = None
        self.began = self.saved = time.monotonic()

    def fit(self) -> Position:
        """Trains on from where `restore` left the run. Only the chief's result has the history.

        Ctrl-C on any worker ends the step, saves the model if it is the best so far, and raises
        KeyboardInterrupt on all.
        """
        self.team.chief(self._prepare_scoring)
        with deferred_interrupt() as interrupt:
            interrupted = self._take_steps(interrupt)
            self.team.chief(self._finish)
        if interrupted:
            raise KeyboardInterrupt(
                f"{self.run.model} holds the best model so far. "
                f"Go on with --output {self.run.path} --resume."
            )
        if self.limit and self.position.step < WARM_UP_STEPS:
            note(
                f"warning: start-up and scoring left time for only {self.position.step} steps, "
                "so the model has hardly learnt. Give it more --minutes."
            )
        history = self.position.history
        if self.watch and self.watch.ends_badly(history[-1]["loss"]):
            note(
                f"warning: the loss ended at {history[-1]['loss']:.3g}, far above its start, so "
                "the model has hardly learnt. Lower training.learning_rate."
            )
        return self.position

    def restore(self) -> None:
        """Reads any checkpoint. The chief sends it, so that other workers need not see its disk."""
        variables = self.learner.variables()
        arrays = [variable.numpy() for variable in variables.values()]

        def read() -> int:
            if self.run.checkpoint.exists():
                self._resume_from(read_position(self.run.checkpoint))
                arrays[:] = read_arrays(self.run.checkpoint, variables)
                say(f"Going on from step {self.position.step}.")
            # Only now is it certain that new settings fit the run.
            if self.position.step < self.schedule.steps:
                write_recipe(self.run.recipe, self.recipe)
            return self.position.step

        self.position.step = self.team.chief(read)
        for variable, array in zip(
            variables.values(), self.team.chiefs_arrays(arrays), strict=True
        ):
            variable.assign(array)

    def _resume_from(self, position: Position) -> None:
        if position.split != self.split.ids:
            raise InputError(
                f"The data, or the part held back, has changed since {self.run.path} began. "
                "Start a new run."
            )
        self.position = position
        self.began -= position.seconds
        if self.limit and position.step >= self.schedule.decay_from:
            # The decay has begun, so new minutes can only shorten it.
            self.limit.fixed = True

    def _prepare_scoring(self) -> None:
        """Decides which examples each validation scores, and which model it has to beat."""
        plan, position, best = self.plan, self.position, self.best
        best.take_over(position.best_score)
        self.split.sample.limit = position.sample_limit
        if self.limit and position.sample_limit is None:
            limit_sample(self.split.sample, plan.validate, VALIDATION_SHARE * self.limit.seconds)
            if self.split.sample.limit:
                position.sample_limit, best.score = self.split.sample.limit, None
        if position.history and not best.content:
            self.run.metrics.unlink(missing_ok=True)  # These scores belong to the lost model.
            self.learner.update_original()
            best.offer(plan.validate())
            note(
                f"warning: {self.run.model} was damaged or missing. It is restored from the "
                "checkpoint's weights, which are the last and need not be the best."
            )

    def _take_steps(self, interrupt: Event) -> bool:
        """Trains until the schedule ends or a worker is interrupted. Returns whether one was."""
        position, training = self.position, self.recipe.training
        if position.step >= self.schedule.steps:
            return False
        batches = iter(self.plan.batches(training, position.step))

        def after_step() -> tuple[bool, tuple[int, int]]:
            if self.team.is_chief:
                self._record_step(loss, time.monotonic() - step_began)
            return interrupt.is_set(), astuple(self.schedule)

        with step_display() as display:
            while position.step < self.schedule.steps:
                step_began = time.monotonic()
                rate = training.learning_rate * self.schedule.rate(position.step)
                loss = self.learner.step(next(batches), rate)
                position.step += 1
                interrupts, schedules = zip(*self.team.each(after_step), strict=True)
                if any(interrupts):
                    return True
                self.schedule = Schedule(*schedules[0])
                if self.pace.seconds:  # Only the chief times its steps.
                    display.update(position.step, self.schedule.steps, loss, self._seconds_left())
        return False

    def _seconds_left(self) -> float:
        if self.limit:
            return self.limit.deadline - time.monotonic()
        return self.pace.seconds * (self.schedule.steps - self.position.step)

    def _finish(self) -> None:
        if self.position.validated_step < self.position.step:
            self._validate()
        if self.best.score is None and self.best.content:
            note(f"{self.run.model} is kept from before: no model since has scored as well.")

    def _diverged(self, sign: str) -> InputError:
        kept = f" {self.run.model} is the best model from before." if self.best.content else ""
        lower = self.recipe.training.learning_rate / 10
        return InputError(
            f"Training diverged: {sign} at step {self.position.step}.{kept} Start a new run from "
            f"{self.run.recipe} with a lower rate, such as --set training.learning_rate={lower:g}."
        )

    def _record_step(self, loss: float, seconds: float) -> None:
        position, step = self.position, self.position.step
        if position.first_loss is None:
            position.first_loss = position.history[0]["loss"] if position.history else loss
        self.watch = self.watch or LossWatch(position.first_loss)
        if self.watch.has_diverged(loss):
            raise self._diverged(f"the loss went from {position.first_loss:.3g} to {loss:.3g}")
        position.add_loss(loss)
        self.pace.record_step(seconds)
        if self.limit:
            self.limit.adjust(self.schedule, step, self.pace)
        if step in self.schedule.validation_steps():
            self._validate()
        elif time.monotonic() - self.saved > CHECKPOINT_SECONDS:
            self._save_checkpoint()

    def _validate(self) -> None:
        began, plan, position = time.monotonic(), self.plan, self.position
        self.learner.update_original()
        # The loss cannot show this: it precedes the update, and ignores the moving statistics.
        if not all(np.isfinite(weights).all() for weights in plan.model.get_weights()):
            raise self._diverged("some weights are no longer numbers")
        scores = plan.validate()
        chance = plan.noise / math.sqrt(len(self.split.sample.chosen()))
        self.best.offer(scores, chance * self.schedule.decay(position.step))
        step, minutes = position.step, round((time.monotonic() - self.began) / 60, 2)
        loss, position.loss_sum = position.loss_sum / (step - position.validated_step), 0.0
        position.history.append({"step": step, "minutes": minutes, "loss": loss, **scores})
        write_text(self.run.history, _history_table(position.history))
        if self.limit:
            self.limit.validation_seconds = time.monotonic() - began
            self.limit.adjust(self.schedule, step, self.pace)
        self._save_checkpoint()
        shown = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        scored_on = self.split.scored_on
        say(f"step {step} of {self.schedule.steps}: loss {loss:.3f}; on {scored_on}: {shown}")

    def _save_checkpoint(self) -> None:
        if self.limit:
            steps, decay_from = astuple(self.schedule)
            decay_after = round(min(decay_from, steps - 1) / steps, 7)
            planned = with_training(self.recipe, minutes=None, steps=steps, decay_after=decay_after)
            write_recipe(self.run.recipe, planned)
        self.saved = time.monotonic()
        self.position.seconds = self.saved - self.began
        self.position.best_score = self.best.score
        variables = self.learner.variables()
        write_checkpoint(self.run.checkpoint, self.position, variables, self.best.content)


def _with_even_batches(recipe: Recipe, replicas: int) -> Recipe:
    sizes = {
        key: math.ceil(size / replicas) * replicas
        for key, size in recipe.training
        if key.endswith("batch_size") and size % replicas
    }
    if replicas > 1:
        raised = "".join(f" training.{key} becomes {size}." for key, size in sizes.items())
        note(f"{replicas} devices share each batch equally.{raised}")
    return with_training(recipe, **sizes)


def _history_table(rows: list[dict[str, float]]) -> str:
    # A run that an earlier version began may have fewer measures in its first rows.
    header = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text([header, *([row.get(key, "") for key in header] for row in rows)])
