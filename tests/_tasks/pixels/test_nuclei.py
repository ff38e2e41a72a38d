import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import keras_landmarks
from keras_landmarks._tasks.pixels.folders import VAL, find_pairs
from keras_landmarks._workflows.zoo import zoo_folders
from keras_landmarks.io import read_rgb
from keras_landmarks.layers import FullyConvHead
from tests.deep_images import SPOILS, cells
from tests.layer_check import assert_same, every_runtime


@pytest.fixture(scope="module")
def model():
    return keras_landmarks.load("nuclei")


@pytest.fixture
def discs(rng):
    """A dim image of nuclei, and where they are."""
    rows, columns = np.mgrid[:64, :96] % 32 - 16
    distance = np.hypot(rows, columns)
    pixels = 6 + 40 / (1 + np.exp(1.5 * (distance - 9))) + rng.normal(0, 1, distance.shape)
    return pixels.round().astype("uint8"), distance < 9


def test_is_a_31_by_31_classifier_in_dense_form(model, rng):
    assert any(isinstance(layer, FullyConvHead) for layer in model.layers)
    assert (model.input.shape, model.input.dtype) == ((None, None, None, 3), "uint8")
    image = rng.integers(256, size=(1, 50, 60, 3), dtype="uint8")
    np.testing.assert_allclose(
        model(image)[0, 20, 30], model(image[:, 5:36, 15:46])[0, 15, 15], atol=1e-5
    )


def test_every_runtime_agrees(model, discs, tmp_path):
    images = np.repeat(discs[0][None, ..., None], 3, -1)
    for name, runtime in every_runtime(model, tmp_path).items():
        for part in (images, images[:, 9:20, :41]):
            assert_same(runtime({"images": part}), model(part), where=name)


def test_one_picture_in_any_format_gives_the_same_labels(model, discs, tmp_path):
    grey, truth = discs
    for mode in ("L", "LA", "RGB", "RGBA"):
        Image.fromarray(grey).convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(grey * np.uint16(257)).save(tmp_path / "deep.png")
    tifffile.imwrite(tmp_path / "deep_colour.tif", np.dstack([grey * np.uint16(257)] * 3))
    tifffile.imwrite(tmp_path / "float.tif", grey / np.float32(255))
    results = keras_landmarks.predict(model, tmp_path, tmp_path / "out")
    labels = np.array([Image.open(path) for path in results[::2]])
    assert len(labels) == 7 and (labels == labels[0]).all()
    assert np.mean(labels[0] == truth) > 0.93


def test_hot_pixels_and_padding_change_no_label_beyond_their_reach(model, tmp_path):
    clean = cells()
    images = {"clean": clean} | {
        name: SPOILS[name](clean) for name in ("three hot pixels", "a burnt-out patch", "two bars")
    }
    for name, pixels in images.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels[..., 0])
    keras_landmarks.predict(model, tmp_path, tmp_path / "out")
    found = {name: np.array(Image.open(tmp_path / "out" / f"{name}_labels.png")) for name in images}
    for name, pixels in images.items():
        changed = np.pad((pixels != clean)[..., 0], 15)
        beyond = ~np.lib.stride_tricks.sliding_window_view(changed, (31, 31)).any(axis=(2, 3))
        np.testing.assert_array_equal(found[name][beyond], found["clean"][beyond], name)
        assert found[name][beyond].any()


def test_blank_and_noisy_frames_hold_nothing(model, rng):
    shape = (64, 80, 3)
    colours = [0, 10, 128, 255, (0, 0, 255), (60, 20, 90), (230, 200, 220)]
    frames = [np.broadcast_to(colour, shape) for colour in colours]
    frames += [rng.normal(*noise, shape) for noise in [(3, 3), (8, 4), (20, 10), (128, 30)]]
    frames += [rng.poisson(2, (64, 80, 1)).repeat(3, -1), rng.integers(256, size=shape)]
    found = np.argmax(model(np.uint8(np.clip(frames, 0, 255))), -1)
    assert found.sum(axis=(1, 2)).tolist() == [0] * len(frames)


def test_black_bars_add_nothing(model, discs):
    barred = np.pad(discs[0], [(30, 30), (0, 0)])
    found = np.argmax(model(barred[None, ..., None].repeat(3, -1))[0], -1)
    assert not found[:30].any() and not found[-30:].any()
    assert np.mean(found[30:-30] == discs[1]) > 0.93


def test_scores_what_its_card_says(model, shared_data):
    recorded = json.loads((zoo_folders()["nuclei"] / "metrics.json").read_text())["metrics"]
    dice = keras_landmarks.evaluate(model, shared_data / "nuclei" / "val")["dice"]
    assert dice == pytest.approx(recorded["dice"], abs=1e-3)
    assert dice >= 0.92


def test_saturated_pixels_in_12_bit_images_cost_no_dice(model, shared_data, rng, tmp_path):
    val, dice = shared_data / "nuclei" / "val", {}
    pairs, _ = find_pairs(val, VAL)
    for count in (0, 5):
        root = tmp_path / str(count)
        for folder in ("images", "masks"):
            (root / folder).mkdir(parents=True)
        for pair in pairs[::8]:
            deep = read_rgb(pair.image) * np.uint16(16)
            deep[tuple(rng.integers(deep.shape[:2], size=(count, 2)).T)] = 65535
            tifffile.imwrite(root / "images" / f"{pair.image.stem}.tif", deep)
            shutil.copy(pair.mask, root / "masks")
        dice[count] = keras_landmarks.evaluate(model, root)["dice"]
    assert dice[0] > 0.85 and dice[5] == pytest.approx(dice[0], abs=0.01)
