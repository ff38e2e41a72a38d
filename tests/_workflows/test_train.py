import csv
import json
import re
import shutil
import tomllib

import pytest

import keras_landmarks
from tests.phantom_run import run_cli


def test_ctrl_c_leaves_the_best_model_so_far(phantom_run, tmp_path):
    stopped = phantom_run.interrupted
    assert stopped.status == 130
    assert "--resume" in stopped.message
    assert "Traceback" not in stopped.message
    assert "metrics.json" not in stopped.files
    (tmp_path / "model.keras").write_bytes(stopped.files["model.keras"])
    assert "points_mm" in keras_landmarks.load(tmp_path).output


def test_a_resumed_run_finishes_its_schedule_and_keeps_the_best_model(phantom_run):
    run = phantom_run.run
    text = (run / "history.csv").read_bytes()
    assert text.startswith(phantom_run.interrupted.files["history.csv"])
    history = list(csv.DictReader(text.decode().splitlines()))
    recipe = tomllib.loads((run / "recipe.toml").read_text())
    assert int(history[-1]["step"]) == recipe["training"]["steps"]
    assert recipe["fine"]["spacing_mm"] == 1.5
    metrics = json.loads((run / "metrics.json").read_text())["metrics"]
    best = min(float(row["mean_error_mm"]) for row in history)
    assert metrics["mean_error_mm"] == pytest.approx(best, abs=1e-3)
    assert metrics["radius_coverage"] >= 0.9
    assert "Error by landmark" in (run / "report.html").read_text()


def test_a_run_shows_what_it_found_and_how_far_it_is(phantom_run):
    log = (phantom_run.run / "train.log").read_text()
    said = ["Found .* specimens with", "fine.spacing_mm = 1.5", r"step \d+ of .* left", "Going on"]
    assert re.search(".*".join(said), log, re.DOTALL)
    assert str(phantom_run.run.parent) not in log
    report = (phantom_run.run / "report.html").read_text()
    assert all(f'aria-label="{name}' in report for name in ("loss", "mean_error_mm on held-back"))


def test_an_existing_run_folder_is_left_alone(phantom_run):
    before = (phantom_run.run / "model.keras").read_bytes()
    result = run_cli("train", phantom_run.unseen, "--output", phantom_run.run)
    assert result.exit_code == 1
    assert f"{phantom_run.run} already exists" in result.output
    assert run_cli("train", "--output", phantom_run.run, "--resume").exit_code == 0
    assert (phantom_run.run / "model.keras").read_bytes() == before


@pytest.mark.parametrize("fault", ["no labelled scan", "phantom_101.nii.gz"])
def test_bad_data_gets_one_message_and_leaves_no_run(fault, phantom_run, tmp_path):
    data = shutil.copytree(phantom_run.unseen, tmp_path / "data")
    if (data / fault).exists():
        (data / fault).write_bytes((data / fault).read_bytes()[:5000])
    else:
        for path in data.glob("*.json"):
            path.unlink()
    result = run_cli("train", data, "--output", tmp_path / "run")
    assert result.exit_code == 1
    assert result.output.count("Error:") == 1
    assert fault in result.output
    assert not (tmp_path / "run").exists()
