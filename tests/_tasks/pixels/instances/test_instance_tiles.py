from pathlib import Path

import numpy as np
import pytest
import tifffile

from keras_landmarks._tasks.pixels.instances import predicting
from keras_landmarks._tasks.pixels.instances.tiles import segment_image
from keras_landmarks._tasks.pixels.recipe import PixelData
from tests.drawn_objects import same_up_to_numbering, touching_objects


class Echo:
    """Stands in for a model. Each value of its image is one object, with a thousandth as score."""

    def __init__(self, size=None, most=1000):
        self.inputs = {"images": ((None, size, size, 1), np.dtype("float32"))}
        self.metadata, self.most, self.sizes = {"context": 10, "stored_values": True}, most, []

    def __call__(self, inputs):
        image = inputs["images"][0, ..., 0].astype(int)
        self.sizes.append(image.shape)
        values = np.unique(image[image > 0])[: self.most]
        numbers = np.zeros(image.max() + 1, "int32")
        numbers[values] = np.arange(len(values)) + 1
        scores = np.pad(values / 1000, (0, self.most - len(values)))
        outputs = {"labels": numbers[image], "scores": scores, "num_instances": len(values)}
        return {name: np.array([value]) for name, value in outputs.items()}


@pytest.fixture(scope="module")
def truth():
    return touching_objects((300, 410), 150, (5, 14), np.random.default_rng(0))[0]


@pytest.mark.parametrize("options", [{}, {"size": 256}, {"size": 150}], ids=str)
def test_an_object_on_a_seam_is_counted_once(truth, options):
    model = Echo(**options)
    found = segment_image(model, truth[..., None], Path("a.png"), core=128)
    whole = segment_image(Echo(), truth[..., None], Path("a.png"))
    assert len(model.sizes) > 3 and same_up_to_numbering(whole.labels, truth)
    np.testing.assert_array_equal(found.labels, whole.labels)
    np.testing.assert_allclose(np.r_[0, found.scores][found.labels], truth / 1000)
    assert not predicting.faults_of(found, Path("a.png"))


def test_tiles_that_disagree_on_outlines_neither_drop_nor_repeat_an_object(truth):
    class Unsteady(Echo):
        def __call__(self, inputs):
            shift = (len(self.sizes) % 2,) * 2
            return super().__call__({"images": np.roll(inputs["images"], shift, (1, 2))})

    whole = np.isin(truth, np.flatnonzero(np.bincount(truth.ravel()) > 90))
    spaced = np.pad(truth * whole, 1)
    model = Unsteady()
    found = segment_image(model, spaced[..., None], Path("a.png"), core=128)
    assert len(model.sizes) > 3
    assert sorted(np.round(1000 * found.scores)) == np.unique(spaced)[1:].tolist()


def test_a_tile_grows_for_a_large_object_and_a_fixed_one_says_that_it_cannot():
    truth = np.zeros((90, 700), int)
    truth[10:30, 50:600], truth[50:60, 250:260] = 1, 2
    found = segment_image(Echo(), truth[..., None], Path("a.png"), core=128)
    assert np.array_equal(found.labels, truth) and not found.was_cut
    found = segment_image(Echo(size=256), truth[..., None], Path("a.png"))
    assert "too large for the model's tiles" in predicting.faults_of(found, Path("a.png"))[0]


def test_a_tile_that_fills_the_cap_is_divided(rng):
    truth = touching_objects((90, 900), 150, (5, 9), rng)[0]
    found = segment_image(Echo(most=80), truth[..., None], Path("a.png"))
    assert truth.max() == 150 and same_up_to_numbering(found.labels, truth)
    assert not found.was_capped


def test_a_cap_that_no_smaller_tile_avoids_is_named(truth):
    found = segment_image(Echo(size=256, most=9), truth[..., None], Path("a.png"))
    assert "more objects than the model can list" in predicting.faults_of(found, Path("a.png"))[0]


def test_more_objects_than_16_bits_can_number_are_written_with_32(tmp_path):
    image = np.arange(1, 260**2 + 1, dtype="float32").reshape(260, 260)
    tifffile.imwrite(tmp_path / "a.tif", image)
    predicting.predict_image(Echo(most=70_000), tmp_path / "a.tif", tmp_path, PixelData(path="."))
    labels = tifffile.imread(tmp_path / "a_labels.tif")
    assert labels.dtype == np.uint32 and np.array_equal(labels, image)
    assert len((tmp_path / "a_objects.csv").read_text().splitlines()) == 260**2 + 1
