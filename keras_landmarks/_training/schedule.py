"""Plans the learning rate and the validation steps, from a step count or a time limit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keras_landmarks._tasks.examples import Sample

WARM_UP_STEPS = 30
# When to validate, as fractions of the way from the start of the decay to the end.
VALIDATIONS = (0.0, 0.3, 0.6, 0.8, 1.0)
# Scoring the saved model and writing the report take about as long as two validations.
CLOSING_VALIDATIONS = 2
# A run may fall behind by this share of its time before its step count is cut.
SLACK = 0.02
# One validation may spend this share of a time limit on scoring, but it always scores at least
# this many examples.
VALIDATION_SHARE, LEAST_SCORED = 0.03, 8
# The share of a time limit that is left for learning, however long reading the data took.
LEAST_LEARNING_SHARE = 0.5
# These first steps trace the graph, and say nothing of the speed.
TRACING_STEPS = 2
# The pace is a mean over about this many of the latest steps.
PACED_STEPS = 300


@dataclass
class Schedule:
    """The learning rate warms up, stays constant, and then falls linearly to zero at `steps`."""

    steps: int
    decay_from: int

    def rate(self, step: int) -> float:
        """Returns the fraction of the full learning rate to use after `step` finished steps."""
        return min((step + 1) / WARM_UP_STEPS, 1.0) * self.decay(step)

    def decay(self, step: int) -> float:
        """Is 1 until the decay starts, and 0 at the end."""
        return min((self.steps - step) / max(self.steps - self.decay_from, 1), 1.0)

    def validation_steps(self) -> list[int]:
        length = self.steps - self.decay_from
        return sorted({self.decay_from + round(share * length) for share in VALIDATIONS})


class Pace:
    """The time that a step takes. It is 0 until it is known."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._steps_timed = -TRACING_STEPS

    def record_step(self, seconds: float) -> None:
        self._steps_timed += 1
        if self._steps_timed > 0:
            self.seconds += (seconds - self.seconds) / min(self._steps_timed, PACED_STEPS)


class TimeLimit:
    """Turns minutes into a schedule.

    The rate is constant until the decay starts, so the step count need not be known before then.
    It is fixed at that moment from the measured speed, and gives exactly the schedule that a
    recipe with that count gives. Only if the machine then slows down is the count cut.
    """

    def __init__(self, minutes: float, started: float, decay_after: float) -> None:
        self.seconds = minutes * 60
        self.deadline = max(
            started + self.seconds, time.monotonic() + LEAST_LEARNING_SHARE * self.seconds
        )
        self.decay_after = decay_after
        self.decay_time: float | None = None
        self.fixed = False
        self.validation_seconds = 0.0

    def adjust(self, schedule: Schedule, step: int, pace: Pace) -> None:
        """Refits the schedule to the time left. Call it after each step and each validation."""
        now = time.monotonic()
        if self.decay_time is None:
            self.decay_time = now + self.decay_after * 0.9 * (self.deadline - now)
        if not pace.seconds:
            return
        validations = len(VALIDATIONS) - 1
        if self.fixed:
            validations = sum(mark > step for mark in schedule.validation_steps())
        spare = self.deadline - now - (validations + CLOSING_VALIDATIONS) * self.validation_seconds
        affordable = step + max(int(spare / pace.seconds), 1)
        if self.fixed:
            if (schedule.steps - affordable) * pace.seconds > SLACK * self.seconds:
                schedule.steps = affordable
        elif self.validation_seconds:
            schedule.steps, self.fixed = affordable, True
        else:
            due = now >= self.decay_time
            schedule.steps = affordable
            schedule.decay_from = (
                step if due else max(round(affordable * self.decay_after), step + 1)
            )


def limit_sample(sample: Sample[Any], score: Callable[[], object], seconds: float) -> None:
    """Limits `sample` to about as many examples as `score` gets through in `seconds`."""
    total = affordable = len(sample.examples)
    # The first call also traces the model, so a second call is timed before any example is dropped.
    for _ in range(2 if total > LEAST_SCORED else 0):
        sample.limit, began = LEAST_SCORED, time.monotonic()
        score()
        affordable = int(LEAST_SCORED * seconds / max(time.monotonic() - began, 1e-6))
        if affordable >= total:
            break
    sample.limit = None if affordable >= total else max(affordable, LEAST_SCORED)
