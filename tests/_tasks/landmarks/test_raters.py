"""`evaluate POINTS DATA`, and the numbers that every evaluation of landmarks gives."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._tasks.landmarks.morphometry import compare_shapes, procrustes_distance
from keras_landmarks._tasks.landmarks.scores import worst_in_doubt
from keras_landmarks.io import Landmarks, read_tps, write_landmarks, write_tps
from tests.drawn_specimens import write_specimens
from tests.phantom_run import run_cli


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_scale_makes_four_pixels_a_fifth_of_a_millimetre(tmp_path):
    write_specimens(tmp_path / "first", range(5), scale=0.05)
    records = read_tps(tmp_path / "first" / "all.tps")[:0:-1]
    again = [replace(x, landmarks=np.add(x.landmarks, (0, 4)), scale=None) for x in records]
    again[0].landmarks[2] = np.nan
    write_tps(tmp_path / "again.tps", again)
    out = tmp_path / "out"
    result = run_cli("evaluate", tmp_path / "again.tps", tmp_path / "first", "--output", out)
    assert result.exit_code == 0 and "not scored (1): fish0" in result.output
    scores = keras_landmarks.evaluate(tmp_path / "again.tps", tmp_path / "first")
    wanted = {"mean_error_px": 4, "mean_error_mm": 0.2, "found": 23 / 24, "size_bias_percent": 0}
    assert {key: scores[key] for key in wanted} == pytest.approx(wanted, abs=1e-6)
    rows = rows_of(out / "points.csv")
    assert [(x["specimen"], x["landmark"]) for x in rows[5:7]] == [("fish1", "6"), ("fish2", "1")]
    assert {(x["error_px"], x["error_mm"]) for x in rows} == {("4.0", "0.2"), ("", "")}


def test_two_folders_of_3d_points_are_matched_by_stem_and_name(tmp_path, rng):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    for stem in ("=x", "y", "z"):
        points = rng.normal(size=(4, 3))
        write_landmarks(tmp_path / "a" / f"{stem}.fcsv", Landmarks([*"pqrs"], points))
        larger = Landmarks([*"SRQP"], 1.02 * points[::-1])
        write_landmarks(tmp_path / "b" / f"{stem.upper()}.mrk.json", larger)
    scores = keras_landmarks.evaluate(tmp_path / "b", tmp_path / "a", output=tmp_path / "out")
    assert scores["size_bias_percent"] == pytest.approx(2, abs=1e-3)
    assert scores["procrustes_distance"] < 1e-5 < scores["procrustes_variation"]
    assert rows_of(tmp_path / "out" / "points.csv")[0]["specimen"] == "'=x"
    write_specimens(tmp_path / "c", [0])
    with pytest.raises(InputError, match="one holds the points of photographs"):
        keras_landmarks.evaluate(tmp_path / "c", tmp_path / "a")


def test_procrustes_distance_is_that_of_the_complex_formula(rng):
    shapes = rng.normal(size=(2, 7, 2))
    one, other = ((z - z.mean()) / np.linalg.norm(z - z.mean()) for z in shapes @ (1, 1j))
    expected = np.sqrt(2 - 2 * abs(np.vdot(one, other)))
    assert procrustes_distance(*shapes) == pytest.approx(expected)


def test_a_landmarks_bias_is_found_however_the_specimens_lie(rng):
    labels = rng.normal(size=(5, 2)) * 50 + rng.normal(size=(20, 5, 2))
    points = labels + rng.normal(0, 0.1, labels.shape)
    points[:, 3, 0] += 2
    poses = np.linalg.qr(rng.normal(size=(20, 2, 2)))[0]
    metrics, (_, table) = compare_shapes(points @ poses, labels @ poses, [*"abcde"], "px")
    assert table.rows[0][:2] == ["d", pytest.approx(2, abs=0.1)]
    assert table.rows[1][1] < 0.1
    assert 0.3 < metrics["procrustes_ratio"] < 1


def test_the_worst_points_are_counted_among_the_most_doubtful():
    errors = np.arange(100.0)
    assert worst_in_doubt(errors, errors) == 1
    assert worst_in_doubt(errors, np.where(errors > 97, 0, errors)) == 0.6
