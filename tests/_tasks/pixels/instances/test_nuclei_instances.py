import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._tasks.pixels.instances.matching import match
from keras_landmarks._tasks.pixels.instances.tiles import segment_image
from keras_landmarks._workflows.zoo import zoo_folders
from keras_landmarks.layers import VoteInstances
from tests.drawn_objects import picture_of, same_up_to_numbering, touching_objects
from tests.layer_check import assert_same, every_runtime


@pytest.fixture(scope="module")
def model():
    return keras_landmarks.load("nuclei_instances")


@pytest.fixture(scope="module")
def runtime(model):
    return KerasRuntime(model)


@pytest.fixture(scope="module")
def drawn():
    rng = np.random.default_rng(0)
    labels, depth = touching_objects((130, 150), 30, (7, 11), rng, gap=0.95)
    return np.uint8(255 * picture_of(depth, rng))[..., None].repeat(3, -1), labels


def test_every_runtime_agrees(model, drawn, tmp_path):
    assert isinstance(model.decoder, VoteInstances)
    for name, run in every_runtime(model, tmp_path).items():
        for part in (drawn[0][None], drawn[0][None, 9:70, :41]):
            assert_same(run({"images": part}), model(part), where=name)


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
@pytest.mark.parametrize("is_negative", [False, True])
def test_it_finds_bright_and_dark_objects_at_half_and_twice_the_size(
    runtime, drawn, zoom, is_negative
):
    size = (int(150 * zoom), int(130 * zoom))
    pixels = np.array(Image.fromarray(drawn[0]).resize(size))
    truth = np.array(Image.fromarray(drawn[1]).resize(size, Image.Resampling.NEAREST))
    found = runtime({"images": (255 - pixels if is_negative else pixels)[None]})
    assert match(found["labels"][0], truth).score() > 0.8


def test_tiles_give_the_untiled_labels(runtime, drawn):
    image = np.tile(drawn[0], (1, 9, 1))
    tiled = segment_image(runtime, image, Path("a.png"), core=192)
    whole = runtime({"images": image[None]})["labels"][0]
    assert whole.max() > 200 and same_up_to_numbering(tiled.labels, whole)


def test_blank_and_noisy_frames_hold_nothing(runtime, rng):
    shape = (200, 260, 3)
    colours = [0, 10, 128, 255, (0, 0, 255), (60, 20, 90), (230, 200, 220)]
    frames = [np.broadcast_to(colour, shape) for colour in colours]
    for mean, spread in [(3, 3), (8, 4), (20, 10), (128, 30), (220, 15)]:
        frames += [rng.normal(mean, spread, shape), rng.normal(mean, spread, shape)[..., [0] * 3]]
    frames += [rng.poisson(2, shape)[..., [0] * 3], rng.integers(256, size=shape)]
    counts = runtime({"images": np.uint8(np.clip(frames, 0, 255))})["num_instances"]
    assert counts.tolist() == [0] * len(frames)


def test_scores_what_its_card_says(shared_data):
    recorded = json.loads((zoo_folders()["nuclei_instances"] / "metrics.json").read_text())
    scores = keras_landmarks.evaluate("nuclei_instances", shared_data / "nuclei" / "val")
    assert scores == pytest.approx(recorded["metrics"], rel=0.005, abs=0.002)
    assert scores["object_score"] >= 0.84 and scores["dice"] >= 0.92
    assert scores["count_error"] <= 0.06
