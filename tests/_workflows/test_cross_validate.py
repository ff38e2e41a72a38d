"""Each example is predicted once, by a model that never saw its group."""

import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._tasks.recipe import TrainingSettings
from keras_landmarks._tasks.registry import TASKS
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks._workflows import cross_validate
from keras_landmarks._workflows.folds import fold_examples, outside_fold
from tests.extensions.toy_task import BrightnessTask
from tests.phantom_run import run_cli
from tests.tiny_runs import write_task

OPTIONS = {"folds": 3, "label_scale": 255, "settings": {"training.steps": 8}}


@pytest.fixture
def scenes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TASKS, "brightness", BrightnessTask())
    Path("data").mkdir()
    for scene in range(7):
        for view in range(2):
            Image.new("RGB", (8, 6), (scene * 30 + view,) * 3).save(f"data/{scene}_{view}.png")
            Path(f"data/{scene}_{view}.lux").write_text(str(scene * 30))


def folds_of(folder):
    with (folder / "folds.csv").open(newline="") as file:
        return [(row["example"], row["fold"]) for row in csv.DictReader(file)]


def test_an_interrupted_validation_goes_on_and_no_model_sees_its_groups(scenes, monkeypatch):
    train, begun = cross_validate.train_recipe, []

    def interrupted_once(recipe, run, *rest, **options):
        begun.append(run.path.name)
        train(recipe, run, *rest, **options)
        if len(begun) == 2:
            run.metrics.unlink()
            raise KeyboardInterrupt

    monkeypatch.setattr(cross_validate, "train_recipe", interrupted_once)
    with pytest.raises(KeyboardInterrupt, match="Repeat the command"):
        keras_landmarks.cross_validate("data", "out", **OPTIONS)
    with pytest.raises(InputError, match=r"other settings: training\.folds was 3"):
        keras_landmarks.cross_validate("data", "out", **OPTIONS | {"folds": 2})
    scores = keras_landmarks.cross_validate("data", "out", **OPTIONS)
    assert begun == ["fold-1", "fold-2", "fold-2", "fold-3"] and scores["images"] == 14
    folds = folds_of(Path("out"))
    assert sorted(name for name, _ in folds) == sorted(x.name for x in Path("data").glob("*.png"))
    for name, fold in folds:
        trained, held_back = read_position(Path(f"out/fold-{fold}/checkpoint.npz")).split
        assert name[0] not in {other[0] for other in trained + held_back}
    assert keras_landmarks.cross_validate("data", "out", **OPTIONS) == scores and len(begun) == 4

    Path("out/metrics.json").unlink()
    for path in Path("data").glob("0_*"):
        path.unlink()
    with pytest.raises(InputError, match="data has changed"):
        keras_landmarks.cross_validate("data", "out", **OPTIONS)


def test_copies_of_a_file_stay_in_one_fold(scenes):
    shutil.copy("data/0_0.png", "data/5_1.png")
    task = TASKS["brightness"]
    examples = task.training_examples(task.data_settings(Path("data"), {}), {})
    folds = fold_examples(task, examples, TrainingSettings(folds=6))
    assert sorted(len(fold) for fold in folds) == [2] * 5 + [4]
    rest = outside_fold(task, examples, TrainingSettings(folds=6, fold=1))
    assert {x.id[0] for x in rest} == set("12346")


def test_mistakes_are_refused_and_leave_nothing(scenes):
    with pytest.raises(InputError, match="7 separate labelled examples, which is too few for 8"):
        keras_landmarks.cross_validate("data", "out", **OPTIONS | {"folds": 8})
    assert not Path("out").exists()
    with pytest.raises(InputError, match="data already exists"):
        keras_landmarks.cross_validate("data", "data", **OPTIONS)


@pytest.mark.parametrize("task", ["pose", "pixels"])
def test_the_folds_of_a_task_are_scored_together(task, tmp_path):
    recipe, out = write_task(tmp_path, task, steps=5), tmp_path / "out"
    result = run_cli("cross-validate", recipe, "--output", out, "--folds", 2)
    assert result.exit_code == 0, result.output
    images = [x for x in (tmp_path / task).rglob("*") if "images" in x.parts and x.is_file()]
    assert len(folds_of(out)) == len(images)
    assert "2-fold cross-validation" in (out / "report.html").read_text()
