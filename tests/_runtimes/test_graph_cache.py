import shutil
import stat
import zipfile

import keras
import numpy as np
import pytest

import keras_landmarks
from keras_landmarks._runtimes import graph_cache
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._workflows import predictors
from tests.layer_check import assert_same
from tests.tiny_runs import FIRST_RELEASE

PIXELS = FIRST_RELEASE / "pixels" / "run" / "model.keras"
IMAGES = {"images": np.random.default_rng(0).integers(256, size=(1, 30, 41, 3), dtype="uint8")}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "keras-landmarks"


@pytest.fixture
def loads(monkeypatch):
    """The models that were opened in Keras."""
    seen = []
    monkeypatch.setattr(predictors, "load", lambda x: seen.append(x) or keras_landmarks.load(x))
    return seen


def opened(model):
    return predictors.open_predictor(model)[1]


def test_the_second_time_needs_no_keras_model_and_gives_its_answers(loads, cache, tmp_path):
    first, second = opened(PIXELS), opened(shutil.copy(PIXELS, tmp_path / "moved.keras"))
    reference = KerasRuntime(keras_landmarks.load(PIXELS))
    assert len(loads) == 1 and stat.S_IMODE(cache.stat().st_mode) == 0o700
    for name in ("inputs", "outputs", "metadata"):
        assert getattr(second, name) == getattr(reference, name)
    assert_same(second(IMAGES), first(IMAGES), atol=0)
    assert_same(second(IMAGES), reference(IMAGES), atol=1e-5)


def test_other_weights_or_other_code_are_traced_again(loads, monkeypatch, tmp_path):
    path = shutil.copy(PIXELS, tmp_path)
    before, model = opened(path)(IMAGES), keras_landmarks.load(path)
    model.set_weights([-x for x in model.get_weights()])
    model.save(path)
    assert not np.allclose(opened(path)(IMAGES)["probabilities"], before["probabilities"])
    monkeypatch.setattr(graph_cache, "_source_digest", lambda: b"another release")
    opened(path)
    assert len(loads) == 3


@pytest.mark.parametrize(
    "damaged", [lambda x: x[: len(x) // 2], lambda x: x[:900] + b"!" + x[901:]], ids=["cut", "bit"]
)
def test_a_damaged_entry_is_made_again(damaged, loads, cache):
    expected = opened(PIXELS)(IMAGES)
    (entry,) = cache.iterdir()
    entry.write_bytes(damaged(entry.read_bytes()))
    assert_same(opened(PIXELS)(IMAGES), expected, atol=0)
    assert len(loads) == 2 and zipfile.ZipFile(entry).testzip() is None


def test_a_process_that_stores_the_same_entry_meanwhile_does_no_harm(cache, monkeypatch):
    write = zipfile.ZipFile.writestr

    def with_another_process(*arguments):
        monkeypatch.setattr(zipfile.ZipFile, "writestr", write)
        assert not list(cache.glob("*.zip"))
        opened(PIXELS)
        write(*arguments)

    monkeypatch.setattr(zipfile.ZipFile, "writestr", with_another_process)
    opened(PIXELS)
    (entry,) = cache.iterdir()
    assert zipfile.ZipFile(entry).testzip() is None


def test_a_cache_that_cannot_be_written_only_costs_time(read_only, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(read_only))
    assert opened(PIXELS)(IMAGES)["probabilities"].shape == (1, 30, 41, 2)


def test_only_the_latest_entries_stay(cache):
    cache.mkdir(parents=True)
    for number in range(graph_cache.MOST_ENTRIES):
        (cache / f"{number}.zip").touch()
    opened(PIXELS)
    names = [entry.stem for entry in cache.iterdir()]
    assert len(names) == graph_cache.MOST_ENTRIES and max(map(len, names)) == 64


def test_a_model_with_other_options_has_its_own_entry(loads):
    path = FIRST_RELEASE.with_name("models") / "PoseDetector" / "model.keras"
    for _ in range(2):
        assert not opened(path).with_options(score_threshold=0.99)(IMAGES)["num_detections"]
        assert opened(path)(IMAGES)["num_detections"]
    assert len(loads) == 1


def test_a_model_with_a_users_code_is_never_cached(cache, tmp_path):
    class Gain(keras.layers.Layer):
        factor = 1

        def call(self, images):
            return keras.ops.cast(images, "float32") * self.factor

    images = keras.Input((None, None, 3), dtype="uint8")
    keras.Model(images, Gain()(images)).save(path := tmp_path / "own.keras")
    with keras.saving.custom_object_scope({"Gain": Gain}):
        opened(path)(IMAGES)
        Gain.factor = 0
        assert not opened(path)(IMAGES)["probabilities"].any() and not cache.exists()
