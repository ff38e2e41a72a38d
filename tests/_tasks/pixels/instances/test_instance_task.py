"""Instance masks as their user meets them: check, train, evaluate, predict and export."""

import csv
import shutil
import tomllib

import numpy as np
import pytest
import tifffile
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._tasks.pixels.checks import survey
from keras_landmarks._tasks.pixels.instances.matching import match
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._workflows.training_run import recipe_for
from keras_landmarks.models import InstanceSegmenter
from tests.drawn_objects import write_objects
from tests.tasks import PIXELS, plan_of
from tests.tiny_runs import write_squares

SMALL = {"training.steps": 250, "model.widths": [12, 16], "model.crop_size": 40}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("objects")
    write_objects(root / "train", range(8))
    write_objects(root / "val", range(8, 11))
    return root


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return keras_landmarks.train(data, tmp_path_factory.mktemp("runs") / "run", settings=SMALL)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_instance_masks_train_an_instance_model_of_their_objects_size(run):
    settings = tomllib.loads((run / "recipe.toml").read_text())["model"]
    assert settings["kind"] == "instances" and 9 < settings["object_size"] < 13
    assert isinstance(keras_landmarks.load(run), InstanceSegmenter)


def test_evaluate_scores_the_labels_that_predict_writes(run, data, tmp_path):
    keras_landmarks.predict(run, data / "val", tmp_path)
    matches = [
        match(np.array(Image.open(tmp_path / f"{seed}_labels.tif")), tifffile.imread(mask))
        for seed in range(8, 11)
        for mask in [data / "val" / "masks" / f"{seed}.tif"]
    ]
    scores = keras_landmarks.evaluate(run, data, output=tmp_path / "scores")
    assert scores["object_score"] == pytest.approx(np.mean([x.score() for x in matches]))
    assert scores["count_error"] == pytest.approx(np.mean([x.count_error for x in matches]))
    assert scores["object_score"] > 0.7 and scores["dice"] > 0.85
    counts = {row["image"]: int(row["objects"]) for row in rows_of(tmp_path / "counts.csv")}
    assert counts == {f"{seed}.png": x.found for seed, x in enumerate(matches, 8)}


@pytest.mark.parametrize("scale", [None, 1.3])
def test_the_table_measures_every_channel_in_the_files_own_units(scale, run, data, rng, tmp_path):
    grey = np.array(Image.open(data / "val/images/9.png"))
    stains = np.stack([rng.integers(900, size=grey.shape), grey * np.uint16(257)]).astype("uint16")
    tifffile.imwrite(tmp_path / "a.tif", stains, imagej=True, metadata={"axes": "CYX"})
    keras_landmarks.predict(run, tmp_path / "a.tif", tmp_path, channels=2, scale=scale)
    labels, rows = tifffile.imread(tmp_path / "a_labels.tif"), rows_of(tmp_path / "a_objects.csv")
    assert labels.dtype == np.uint16 and len(rows) == labels.max() > 8
    for number, row in enumerate(rows, 1):
        own = labels == number
        y, x = np.argwhere(own).mean(0) + 0.5
        wanted = [
            number,
            x,
            y,
            own.sum(),
            *stains[:, own].mean(1),
            own.sum() > own[1:-1, 1:-1].sum(),
        ]
        np.testing.assert_allclose([*map(float, row.values())][:-1], wanted, 1e-6, 1e-3)
    assert {row["touches_border"] for row in rows} == {"0", "1"}


def test_predict_goes_on_in_its_input_folder_and_counts_all_images(run, data, tmp_path):
    shutil.copy(data / "val/images/8.png", tmp_path / "=a.png")
    keras_landmarks.predict(run, tmp_path, tmp_path)
    Image.new("L", (50, 40)).save(tmp_path / "blank.png")
    keras_landmarks.predict(run, tmp_path, tmp_path)
    first, blank = rows_of(tmp_path / "counts.csv")
    assert first["image"] == "'=a.png" and int(first["objects"]) > 5
    assert (blank["objects"], blank["mean_area"]) == ("0", "")
    header = "object,x,y,area,mean_intensity_1,touches_border,score\n"
    assert (tmp_path / "blank_objects.csv").read_text() == header
    assert len(keras_landmarks.predict(run, tmp_path, tmp_path / "again")) == 6


def test_a_score_threshold_drops_objects(run, data, tmp_path):
    image = data / "val/images/9.png"
    *_, table = keras_landmarks.predict(run, image, tmp_path / "all")
    scores = [float(row["score"]) for row in rows_of(table)]
    limit = float(np.median(scores)) + 0.0006
    labels, _, table = keras_landmarks.predict(run, image, tmp_path / "few", score_threshold=limit)
    kept = [float(row["score"]) for row in rows_of(table)]
    assert kept == [x for x in scores if x > limit] and tifffile.imread(labels).max() == len(kept)


@pytest.mark.parametrize(
    "options", [{"input_shape": "64,96", "static": True}, {"quantize": "int8"}], ids=str
)
def test_an_export_scores_like_the_model(options, run, data, tmp_path):
    keras_landmarks.export(run, tmp_path / "a.tflite", data=data, **options)
    ours, exported = (keras_landmarks.evaluate(x, data) for x in (run, tmp_path / "a.tflite"))
    assert exported["object_score"] == pytest.approx(ours["object_score"], abs=0.08)


def test_fine_tuning_keeps_the_kind_and_the_weights(run, data, tmp_path):
    start = keras_landmarks.load(run)
    delivered = plan_of(PIXELS, recipe_for(data, None, {}), start).deliver()
    assert all(map(np.array_equal, delivered.get_weights(), start.get_weights()))
    patches = plan_of(PIXELS, recipe_for(data, None, {}), keras_landmarks.load("nuclei"))
    assert patches.recipe.model.kind == "patches"


@pytest.mark.parametrize("settings", [{"model.kind": "patches"}, {"model.patch_size": 23}], ids=str)
def test_the_patch_classifier_comes_on_request(settings, data):
    assert "patch_size" in plan_of(PIXELS, recipe_for(data, None, settings)).deliver().metadata


def test_a_recipe_that_names_no_kind_keeps_its_patch_classifier(data, tmp_path, capsys):
    (tmp_path / "a.toml").write_text(
        f"task = 'pixels'\n[data]\npath = '{data}'\nmasks = 'instances'"
    )
    assert plan_of(PIXELS, recipe_for(tmp_path / "a.toml", None, {})).recipe.model.patch_size == 31
    assert 'model.kind = "instances"' in " ".join(capsys.readouterr().err.split())
    with pytest.raises(InputError, match='need kind = "instances"'):
        recipe_for(tmp_path / "a.toml", None, {"model.min_size": 5})


def test_classes_neither_train_nor_score_an_instance_model(run, tmp_path):
    write_squares(tmp_path)
    for mask in (tmp_path / "masks").iterdir():
        tifffile.imwrite(mask, tifffile.imread(mask) * (1 + np.arange(70, dtype="uint8") // 35))
    with pytest.raises(InputError, match="hold several classes"):
        settings = {"model.kind": "instances", "data.masks": "classes"}
        plan_of(PIXELS, recipe_for(tmp_path, None, settings))
    with pytest.raises(InputError, match="are read as classes"):
        keras_landmarks.evaluate(run, tmp_path, masks="classes")


def test_check_names_an_id_of_two_regions_which_count_as_two_objects(tmp_path):
    *_, labels = write_objects(tmp_path, range(4))
    labels[:] = 0
    labels[5:12, 5:12] = labels[30:37, 40:47] = 4
    tifffile.imwrite(tmp_path / "masks/3.tif", labels.astype("uint16"))
    (finding,) = survey(PixelData(path=tmp_path)).findings
    assert finding.path.name == "3.tif" and "separate regions under the id 4" in finding.message
    examples = PIXELS.training_examples(PixelData(path=tmp_path), {})
    assert np.bincount(examples[3].read_instances().ravel())[1:].tolist() == [49, 49]


@pytest.mark.parametrize(
    "stored", [lambda x: x % 256, lambda x: x.clip(0, 255)], ids=["wraps", "clips"]
)
def test_check_names_a_mask_with_more_objects_than_8_bits_can_number(stored, tmp_path):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    labels = np.kron(np.arange(1, 401).reshape(20, 20), np.pad(np.ones((4, 4), int), 1))
    for name, values in [("images", 200 * (labels > 0)), ("masks", stored(labels))]:
        Image.fromarray(values.astype("uint8")).save(tmp_path / name / "a.png")
    (finding,) = survey(PixelData(path=tmp_path)).findings
    assert finding.path.name == "a.png" and "numbers only 255" in finding.message
