import pytest

from keras_landmarks._tasks.examples import Sample
from keras_landmarks._training import schedule as module
from keras_landmarks._training.schedule import Pace, Schedule, TimeLimit, limit_sample


def simulate(monkeypatch, step_seconds):
    """A ten-minute run on a clock that only steps and validations advance."""
    now, rates = [20.0], []
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])
    schedule, limit, pace = Schedule(8000, 2400), TimeLimit(10, 0.0, 0.3), Pace()
    while len(rates) < schedule.steps:
        rates.append(schedule.rate(len(rates)))
        seconds = step_seconds(now[0]) if rates[1:] else 15
        now[0] += seconds
        pace.record_step(seconds)
        limit.adjust(schedule, len(rates), pace)
        if len(rates) in schedule.validation_steps():
            now[0] += 5
            limit.validation_seconds = 5
            limit.adjust(schedule, len(rates), pace)
    return schedule, rates, now[0]


@pytest.mark.parametrize("seconds", [0.1, 3])
def test_minutes_become_a_step_count_that_repeats_the_run(monkeypatch, seconds):
    schedule, rates, elapsed = simulate(monkeypatch, lambda _: seconds)
    assert 580 < elapsed <= 600
    assert rates == [
        Schedule(schedule.steps, schedule.decay_from).rate(s) for s in range(len(rates))
    ]
    assert max(rates) == 1
    assert rates[-1] < 0.01


def test_a_machine_that_slows_down_still_ends_in_time_and_decayed(monkeypatch):
    _, rates, elapsed = simulate(monkeypatch, lambda now: 0.1 if now < 300 else 0.3)
    assert elapsed < 610
    assert rates[-1] < 0.01


@pytest.mark.parametrize(
    ("held_back", "seconds_each", "scored"),
    [(1500, 1 / 64, 128), (24, 3, 8), (100, 1 / 64, 100), (5, 60, 5)],
)
def test_scoring_takes_its_share_of_a_time_limit(monkeypatch, held_back, seconds_each, scored):
    now, sample = [0.0], Sample(range(held_back))
    monkeypatch.setattr(module.time, "monotonic", lambda: now[0])

    def score():
        tracing = 0 if now[0] else 10
        now[0] += tracing + seconds_each * len(sample.chosen())

    limit_sample(sample, score, 2)
    assert len(set(sample.chosen())) == scored
    assert sample.chosen()[-1] >= 0.8 * held_back


def test_slow_reading_leaves_half_of_the_time_for_learning(monkeypatch):
    monkeypatch.setattr(module.time, "monotonic", lambda: 100.0)
    assert TimeLimit(1, 0.0, 0.3).deadline == 130
    assert TimeLimit(10, 0.0, 0.3).deadline == 600


def test_the_steps_that_trace_do_not_enter_the_pace():
    pace, known = Pace(), []
    for seconds in [20, 9, 0.5, 1.5]:
        pace.record_step(seconds)
        known.append(pace.seconds)
    assert known == [0, 0, 0.5, 1]
