import numpy as np
import pytest

from keras_landmarks import _progress
from keras_landmarks._reports.curves import curve_figure
from keras_landmarks._tasks.findings import Curve
from keras_landmarks._training import log
from keras_landmarks._training.checkpoint import MOST_STRETCHES, Position


@pytest.mark.parametrize("steps", [1, 7, 200, 201, 5003])
def test_the_loss_curve_holds_the_mean_of_each_stretch_of_steps(steps, rng):
    position, losses = Position([]), rng.random(steps)
    for position.step, loss in enumerate(losses, 1):
        position.add_loss(loss)
    ends, counts, totals = np.transpose(position.stretches)
    assert min(steps, MOST_STRETCHES // 2) <= len(ends) <= MOST_STRETCHES
    assert len(set(counts[:-1])) <= 1 and np.array_equal(np.cumsum(counts), ends)
    np.testing.assert_allclose(totals, np.add.reduceat(losses, np.int_(ends - counts)))


def test_long_work_writes_lines_where_no_bar_is_seen(monkeypatch, capsys):
    list(_progress.track("ab", "Reading"))
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    list(_progress.track("ab", "Scoring"))
    assert capsys.readouterr().err == "Scoring: 1 of 2\nScoring: 2 of 2\n"


@pytest.mark.parametrize("values", [[0.0], [3, 3], [np.nan, -2e-7, 1e-7]], ids=str)
def test_any_values_are_drawn_inside_the_figure(values):
    figure = curve_figure(Curve("a<b", list(enumerate(values, 1))))
    line = figure.partition('points="')[2].partition('"')[0]
    points = np.array([point.split(",") for point in line.split()], float)
    assert len(points) == np.isfinite(values).sum() and "a<b" not in figure
    assert ((points > 0) & (points < [440, 220])).all()


def test_the_log_gets_a_line_now_and_then(monkeypatch):
    said, clock = [], [0]
    monkeypatch.setattr(log, "say", lambda line, **_: said.append(line))
    monkeypatch.setattr(log.time, "monotonic", lambda: clock[0])
    with log.step_display() as display:
        for step, clock[0] in enumerate([20, 21, 40], 1):
            display.update(step, 103, step, 50)
    assert said == [f"Training: step {x} of 103, loss {(x + 1) / 2:.3f}, 50 s left" for x in (1, 3)]
