"""Training by a schedule, with the best model and a checkpoint kept on disk."""

import math
import time
from dataclasses import astuple
from threading import Event

import keras
from rich.progress import Progress, TextColumn

from keras_landmarks._errors import InputError
from keras_landmarks._files import written_whole
from keras_landmarks._progress import console, note
from keras_landmarks._tasks.recipe import Recipe
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks._training.checkpoint import (
    Position,
    read_arrays,
    read_position,
    write_checkpoint,
)
from keras_landmarks._training.interrupts import deferred_interrupt
from keras_landmarks._training.learner import Learner
from keras_landmarks._training.recipes import with_training, write_recipe
from keras_landmarks._training.run_folder import RunFolder
from keras_landmarks._training.schedule import WARM_UP_STEPS, Schedule, TimeLimit
from keras_landmarks._training.team import Team

CHECKPOINT_SECONDS = 60


def fit(plan: TrainingPlan, run: RunFolder, team: Team, started: float) -> list[dict[str, float]]:
    """Trains, or goes on from the run's checkpoint. Gives the history, which only the chief has.

    Ctrl-C on any worker ends the step, saves the model if it is the best so far, and raises
    KeyboardInterrupt on all.
    """
    training = _Training(plan, run, team, started)
    training.restore()
    with deferred_interrupt() as interrupt:
        interrupted = training.take_steps(interrupt)
        team.chief(training.close)
    if interrupted:
        raise KeyboardInterrupt(
            f"{run.model} holds the best model so far. Go on with --output {run.path} --resume."
        )
    if training.limit and training.position.step < WARM_UP_STEPS:
        note(
            f"warning: start-up and scoring left time for only {training.position.step} steps, so "
            "the model has hardly learnt. Give it more --minutes."
        )
    return training.position.history


class _Training:
    def __init__(self, plan: TrainingPlan, run: RunFolder, team: Team, started: float) -> None:
        self.plan, self.run, self.team = plan, run, team
        self.learner = Learner(plan, team.strategy())
        self.recipe = _with_even_batches(plan.recipe, self.learner.replicas)
        training = self.recipe.training
        decay_from = min(round(training.steps * training.decay_after), training.steps - 1)
        self.schedule = Schedule(training.steps, decay_from)
        self.limit = None
        if training.minutes and team.is_chief:
            self.limit = TimeLimit(training.minutes, started, training.decay_after)
        self.position = Position(plan.split)
        self.began = self.saved = time.monotonic()

    def restore(self) -> None:
        """Gives every worker the chief's state: the others need not see its disk."""
        variables = self.learner.variables()
        arrays = [variable.numpy() for variable in variables.values()]

        def read() -> int:
            if self.run.checkpoint.exists():
                self._go_on_from(read_position(self.run.checkpoint))
                arrays[:] = read_arrays(self.run.checkpoint, variables)
                note(f"Going on from step {self.position.step}.")
            # Only now is it certain that new settings fit the run.
            if self.position.step < self.schedule.steps:
                write_recipe(self.run.recipe, self.recipe)
            return self.position.step

        self.position.step = self.team.chief(read)
        for variable, array in zip(
            variables.values(), self.team.chiefs_arrays(arrays), strict=True
        ):
            variable.assign(array)

    def _go_on_from(self, position: Position) -> None:
        if position.split != self.plan.split:
            raise InputError(
                f"The data, or the part held back, has changed since {self.run.path} began. "
                "Start a new run."
            )
        self.position = position
        self.began -= position.seconds
        if self.limit and position.step >= self.schedule.decay_from:
            # The decay has begun, so new minutes can only shorten it.
            self.limit.fixed = True

    def take_steps(self, interrupt: Event) -> bool:
        """Until the schedule ends or any worker is interrupted, and says whether one was."""
        position, training = self.position, self.recipe.training
        if position.step >= self.schedule.steps:
            return False
        columns = (*Progress.get_default_columns(), TextColumn("{task.fields[status]}"))
        bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        row = bar.add_task("Training", status="")
        batches = iter(self.plan.batches(training, position.step))

        def take_stock() -> tuple[bool, tuple[int, int]]:
            if self.team.is_chief:
                self._keep_books(loss, time.monotonic() - step_began)
            return interrupt.is_set(), astuple(self.schedule)

        with bar:
            while position.step < self.schedule.steps:
                step_began = time.monotonic()
                rate = training.learning_rate * self.schedule.rate(position.step)
                loss = self.learner.step(next(batches), rate)
                position.step += 1
                interrupts, schedules = zip(*self.team.each(take_stock), strict=True)
                if any(interrupts):
                    return True
                self.schedule = Schedule(*schedules[0])
                status = f"step {position.step}, loss {loss:.3f}"
                bar.update(row, completed=position.step, total=self.schedule.steps, status=status)
        return False

    def close(self) -> None:
        if self.position.validated_step < self.position.step:
            self._validate()

    def _keep_books(self, loss: float, seconds: float) -> None:
        step = self.position.step
        if not math.isfinite(loss):
            raise InputError(
                f"The loss is {loss} at step {step}. Lower training.learning_rate in a copy "
                f"of {self.run.recipe}, and train from that."
            )
        self.position.loss_sum += loss
        if self.limit:
            self.limit.record_step(seconds)
            self.limit.adjust(self.schedule, step)
        if step in self.schedule.validation_steps():
            self._validate()
        elif time.monotonic() - self.saved > CHECKPOINT_SECONDS:
            self._save_checkpoint()

    def _validate(self) -> None:
        began, plan, position = time.monotonic(), self.plan, self.position
        self.learner.update_original()
        scores = plan.validate()
        sign = 1 if plan.higher_is_better else -1
        if all(sign * scores[plan.monitor] >= sign * row[plan.monitor] for row in position.history):
            save_without_optimizer(plan.deliver(), self.run)
        step, minutes = position.step, round((time.monotonic() - self.began) / 60, 2)
        loss, position.loss_sum = position.loss_sum / (step - position.validated_step), 0.0
        position.history.append({"step": step, "minutes": minutes, "loss": loss, **scores})
        self.run.write_history(position.history)
        if self.limit:
            self.limit.validation_seconds = time.monotonic() - began
            self.limit.adjust(self.schedule, step)
        self._save_checkpoint()
        held_back = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        note(f"step {step} of {self.schedule.steps}: loss {loss:.3f}; held back: {held_back}")

    def _save_checkpoint(self) -> None:
        if self.limit:
            steps, decay_from = astuple(self.schedule)
            decay_after = round(min(decay_from, steps - 1) / steps, 7)
            planned = with_training(self.recipe, minutes=None, steps=steps, decay_after=decay_after)
            write_recipe(self.run.recipe, planned)
        self.saved = time.monotonic()
        self.position.seconds = self.saved - self.began
        write_checkpoint(self.run.checkpoint, self.position, self.learner.variables())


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


def save_without_optimizer(model: keras.Model, run: RunFolder) -> None:
    if model.compiled:
        weights = model.get_weights()
        model = type(model).from_config(model.get_config())
        model.set_weights(weights)
    with written_whole(run.model) as temporary:
        model.save(temporary)
