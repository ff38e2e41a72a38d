"""The commands on photographs, with a small stored model of generated specimens."""

import csv
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.examples import Sample
from keras_landmarks._tasks.landmarks.photographs.predicting import write_points
from keras_landmarks._tasks.landmarks.photographs.training import SideValidator
from keras_landmarks._tasks.landmarks.specimens import Located
from keras_landmarks._tasks.landmarks.training import Validator
from keras_landmarks._workflows import evaluate, predict
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.io import read_tps, write_tps
from tests.drawn_specimens import draw_specimen, write_specimens
from tests.exported import op_kinds, run_alone
from tests.layer_check import assert_same
from tests.models.test_image_landmarker import STORED


@pytest.fixture(scope="module")
def opened():
    return open_predictor(STORED)


@pytest.fixture(autouse=True)
def traced_once(opened, monkeypatch):
    for workflow in (predict, evaluate):
        monkeypatch.setattr(workflow, "open_predictor", lambda _: opened)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_results_can_be_corrected_gathered_and_trained_on(tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    labels = write_specimens(photos, [700, 701], scale=0.05, size=(300, 380), degrees=140)
    Image.new("RGB", (200, 100), "white").save(photos / "blank.JPG")
    with pytest.warns(UserWarning, match=r"blank\.JPG: no point was found"):
        blank, first, second = keras_landmarks.predict(STORED, photos, out)
    assert blank.read_text().splitlines()[:2] == ["LM=6", "-1 -1"]
    (record,) = read_tps(first)
    assert (record.image, record.scale) == ("../photos/fish700.png", 0.05)
    np.testing.assert_allclose(record.points, labels[0], atol=4)
    report = (out / "report.html").read_text()
    assert "Predictions of run in out" in report
    assert report.index("label next") < report.index("<td>blank") < report.index("<td>fish")

    # tpsDig rounds every point when it saves.
    corrected = record.landmarks.round()
    corrected[2] += 3
    write_tps(first, [replace(record, landmarks=corrected)])
    keras_landmarks.predict(STORED, photos, out)
    rows = rows_of(keras_landmarks.table(out, tmp_path / "all.csv", details=True))
    assert [row["specimen"] for row in rows] == ["fish700", "fish701"]
    assert [rows[0][f"{n}_corrected"] for n in range(1, 7)] == [*"001000"]
    assert float(rows[0]["3_x"]) == corrected[2, 0] and rows[0]["scale"] == "0.05"
    assert 0 < float(rows[1]["1_radius"]) < 10
    gathered = read_tps(keras_landmarks.table(out, tmp_path / "all.tps"))
    np.testing.assert_equal(gathered[1].points, read_tps(second)[0].points)
    assert not [x for x in keras_landmarks.check(out) if x.severity == "error"]


def test_errors_are_in_millimetres_where_a_scale_is_known(tmp_path):
    write_specimens(data := tmp_path / "data", range(800, 808), scale=0.05, mirrored=True)
    scores = keras_landmarks.evaluate(STORED, data, output=tmp_path / "out")
    assert scores["mean_error_px"] < 1 and scores["found"] == 1
    assert scores["mean_error_mm"] == pytest.approx(0.05 * scores["mean_error_px"])
    assert scores["radius_coverage"] > 0.7 and scores["procrustes_ratio"] < 1
    rows = rows_of(tmp_path / "out" / "points.csv")
    assert len(rows) == 48
    assert np.mean([float(x["error_mm"]) for x in rows]) == pytest.approx(
        scores["mean_error_mm"], abs=1e-5
    )
    write_tps(
        data / "all.tps",
        [replace(x, landmarks=x.landmarks[:5]) for x in read_tps(data / "all.tps")],
    )
    with pytest.raises(InputError, match=r"has 5 landmarks.*the model finds 6"):
        keras_landmarks.evaluate(STORED, data)


def test_a_result_keeps_the_layout_of_the_labels(tmp_path):
    names, ones = ["1", "3", "curve1_1", "curve1_2"], np.ones(4)
    located = Located("a", names, np.arange(8.0).reshape(4, 2), ones > 0, ones, ones)
    write_points(tmp_path / "a.tps", located, tmp_path / "a.png", SimpleNamespace(path=tmp_path))
    lines = ["LM=3", "0 1", "-1 -1", "2 3", "CURVES=1", "POINTS=2", "4 5", "6 7", "IMAGE=a.png"]
    assert (tmp_path / "a.tps").read_text().splitlines() == [*lines, "ID=a"]


@pytest.mark.parametrize(
    ("favoured_side", "favoured_score", "is_searched"),
    [(-1, 0.3, True), (-1, 0.85, False), (1, 0.9, True)],
    ids=["the mirror image looks different", "it looks alike", "it gets no votes at all"],
)
def test_the_mirror_image_is_searched_only_if_it_looks_different(
    monkeypatch, favoured_side, favoured_score, is_searched
):
    priors, shape = [], np.array([[-20.0, 0], [10, -15], [10, 15]])
    search = SimpleNamespace(mirrored_prior=SimpleNamespace(assign=priors.append))
    case = SimpleNamespace(affine=np.diag([1.0, -1, 1]))

    def locate(*_):
        side, score = (favoured_side, favoured_score) if priors[-1] > 1 else (1, 0.9)
        return {"points": index_to_mm(shape * (1, side), case.affine), "scores": score}

    validator = SideValidator.__new__(SideValidator)
    validator.model = SimpleNamespace(
        get_layer=lambda _: search, anatomy=SimpleNamespace(shape=shape)
    )
    validator.sample, validator.locate = Sample([case, case]), locate
    monkeypatch.setattr(Validator, "validate", lambda _: {})
    validator.validate()
    assert (priors[-1] == 1) == is_searched


@pytest.mark.parametrize("name", ["saved_model", "model.tflite"])
def test_exports_give_the_same_points_on_any_size(opened, tmp_path, name):
    done = keras_landmarks.export(STORED, tmp_path / name)
    images = [
        draw_specimen(5, (700, 500), 250, True)[0],
        draw_specimen(6)[0],
        np.zeros((1, 1, 3), "uint8"),
    ]
    cases = [{"images": image[None]} for image in images]
    found = run_alone(done.path, cases, tmp_path)
    assert [x["found"].all() for x in found] == [True, True, False]
    for outputs, inputs in zip(found, cases, strict=True):
        assert_same(outputs, opened[1](inputs), atol=0.01)
    assert name == "saved_model" or "CUSTOM" not in op_kinds(done.path)


def test_real_wings_are_learnt_and_fine_tuned(shared_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    wings = shared_data / "fly_wing"
    run = keras_landmarks.train(wings / "train", tmp_path / "run", settings={"training.steps": 300})
    scores = keras_landmarks.evaluate(run, wings / "val")
    assert scores["mean_error_px"] < 3.5 and scores["found"] > 0.95
    tuned = keras_landmarks.train(
        wings / "val", tmp_path / "tuned", start=run, settings={"training.steps": 5}
    )
    assert float(rows_of(tuned / "history.csv")[0]["mean_error_px"]) < 4
