"""The task as its user meets it: train, evaluate, predict and densify."""

import tomllib

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from keras import layers
from PIL import Image

import keras_landmarks
from keras_landmarks._cli import cli
from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.recipe import PixelRecipe
from tests.patch_reference import classifier, patch_by_patch
from tests.tasks import PIXELS, plan_of

VALUES = np.uint8([0, 100, 200])
SMALL = {"training.steps": 150, "training.batch_size": 4, "model.width": 8, "model.patch_size": 23}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """16-bit images on a camera's offset, with dim and bright squares as two classes."""
    root, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for index in range(4):
        classes = np.kron(rng.choice([0, 0, 1, 2], (6, 7)), np.ones((10, 10), int))
        pixels = np.array([1100, 1400, 3000])[classes] + rng.normal(0, 10, classes.shape)
        tifffile.imwrite(root / "images" / f"{index}.tif", pixels.astype("uint16"))
        Image.fromarray(VALUES[classes]).save(root / "masks" / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return keras_landmarks.train(data, tmp_path_factory.mktemp("runs") / "run", settings=SMALL)


def test_the_recipe_records_what_came_from_the_data(run):
    recipe = tomllib.loads((run / "recipe.toml").read_text())
    assert recipe["data"]["masks"] == "classes"
    assert recipe["model"]["intensity_range"] == pytest.approx([1050, 3030], abs=30)


def test_evaluate_scores_the_labels_that_predict_writes(run, data, tmp_path):
    keras_landmarks.predict(run, data, tmp_path)
    dice = []
    for index in range(4):
        found = np.array(Image.open(tmp_path / f"{index}_labels.png"))
        truth = np.array(Image.open(data / "masks" / f"{index}.png"))
        assert Image.open(tmp_path / f"{index}_overlay.png").size == (70, 60)
        for a, b in [(found == value, truth == value) for value in VALUES[1:]]:
            dice.append(2 * np.sum(a & b) / (a.sum() + b.sum()))
    assert keras_landmarks.evaluate(run, data, include_trained=True)["dice"] == pytest.approx(
        np.mean(dice)
    )
    assert np.mean(dice) > 0.85


def test_fine_tuning_starts_from_the_given_model(run, data):
    start = keras_landmarks.load(run)
    delivered = plan_of(PIXELS, PixelRecipe(data={"path": data}), start).deliver()
    stated = {"task": "pixels", "input": "image", "trained_on": start.metadata["trained_on"]}
    assert delivered.metadata | stated == start.metadata
    assert all(map(np.array_equal, delivered.get_weights(), start.get_weights()))


def test_five_stains_train_from_scribbles_and_empty_frames_hold_nothing(rng, tmp_path):
    """Only the last and dimmest stain shows the objects."""
    rows, columns = np.mgrid[:64, :64]
    truth = np.hypot(rows % 32 - 16, columns % 32 - 16) < 8
    strokes = np.where((rows % 32 == 15) | (columns == 18), 1 + truth, 0).astype("uint8")

    def write(path, last):
        phases = rng.uniform(0, 2 * np.pi, (5, 1, 1))
        stains = rng.normal(20_000 + 8000 * np.sin((rows + columns) / 20 + phases), 100)
        stains[4] = last
        tifffile.imwrite(path, stains.astype("uint16"), imagej=True, metadata={"axes": "CYX"})

    for folder in ("images", "masks", "empty"):
        (tmp_path / folder).mkdir()
    for index in range(3):
        write(tmp_path / "images" / f"{index}.tif", rng.normal(100 + 80 * truth, 4))
        Image.fromarray(strokes).save(tmp_path / "masks" / f"{index}.png")
    # Few crops are burnt out, so the shortest training would see none.
    settings = SMALL | {"training.steps": 1200, "training.batch_size": 16}
    run = keras_landmarks.train(tmp_path, tmp_path / "run", settings=settings, masks="scribbles")

    write(tmp_path / "empty" / "background.tif", rng.normal(100, 4, truth.shape))
    for name, (level, noise) in {"black": (0, 0), "dark": (30, 5), "burnt": (65535, 0)}.items():
        frame = rng.normal(level, noise, (5, 64, 64)).astype("uint16")
        tifffile.imwrite(tmp_path / "empty" / f"{name}.tif", frame, imagej=True)
    inputs = [tmp_path / "images" / "0.tif", tmp_path / "empty"]
    results = keras_landmarks.predict(run, inputs, tmp_path / "out")
    found, background, *empty = (np.array(Image.open(path)) for path in results[::2])
    assert np.mean(found == 1 + truth) > 0.95
    assert np.mean(background == 2) < 0.02
    assert [np.mean(labels == 2) for labels in empty] == [0] * 3


def densify(model, folder, *options):
    model.save(folder / "patch.keras")
    arguments = [str(folder / "patch.keras"), "--output", str(folder / "dense.keras"), *options]
    return CliRunner().invoke(cli, ["densify", *arguments])


def test_a_users_classifier_is_densified_and_then_predicts(rng, tmp_path):
    model = classifier((6, 6, 1), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(4))
    pixels = rng.integers(256, size=(9, 14, 1), dtype="uint8")
    Image.fromarray(pixels[..., 0]).convert("RGBA").save(tmp_path / "a.png")
    with pytest.raises(InputError, match="densify"):
        keras_landmarks.predict(model, tmp_path / "a.png", tmp_path / "out", input_range=(0, 255))
    assert densify(model, tmp_path).exit_code == 0
    assert "already exists" in densify(model, tmp_path).output
    labels, _ = keras_landmarks.predict(
        tmp_path / "dense.keras", tmp_path / "a.png", tmp_path / "out", input_range=(0, 255)
    )
    np.testing.assert_array_equal(
        Image.open(labels), patch_by_patch(model, pixels[None])[0].argmax(-1)
    )


def test_densify_names_the_layer_and_the_way_out(tmp_path):
    model = classifier(
        (5, 5, 1), layers.Conv2D(2, 3, padding="same", name="culprit"), layers.Flatten()
    )
    refused = densify(model, tmp_path)
    assert refused.exit_code == 1 and not (tmp_path / "dense.keras").exists()
    assert all(part in refused.output for part in ("patch.keras", "culprit", "--sliding-window"))
    assert densify(model, tmp_path, "--sliding-window").exit_code == 0
    assert keras_landmarks.load(tmp_path / "dense.keras")(np.ones((1, 3, 4, 1))).shape == (
        1,
        3,
        4,
        50,
    )
