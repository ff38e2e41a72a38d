"""What a model is given for a file, and what becomes of its answer."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.derive import ranges_of
from keras_landmarks._tasks.pixels.predicting import label_file
from keras_landmarks._tasks.pixels.recipe import PixelData
from tests._tasks.pixels.test_survey import blobs, strokes, write
from tests.deep_images import SPOILS, cells
from tests.tasks import PIXELS, evaluation_of


class Echo:
    """Its probabilities are `answer` of the first channel. It keeps what it was given."""

    output_names = ("probabilities",)

    def __init__(self, channels=1, dtype="uint8", answer=lambda x: x / 255, **metadata):
        self.metadata = {"patch_size": [1, 1], "padding": "same", **metadata}
        self.inputs = {"images": ((None, None, None, channels), np.dtype(dtype))}
        self.answer = answer

    def __call__(self, inputs):
        self.given = inputs["images"][0]
        return {"probabilities": self.answer(inputs["images"][..., :1])}


def given(path, pixels, *model, options=None, **metadata):
    tifffile.imwrite(path, pixels.squeeze(), photometric="minisblack")
    predictor = Echo(*model, answer=np.zeros_like, **metadata)
    label_file(predictor, path, PixelData(path=path, **(options or {})))
    return predictor.given


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def test_a_model_of_floats_gets_its_range_or_nothing(path):
    grey = cells(250).astype("uint8")
    with pytest.raises(InputError, match="--input-range"):
        given(path, grey, 1, "float32")
    np.testing.assert_allclose(
        given(path, grey, 1, "float32", input_range=[0, 1]), grey / 255, 1e-6
    )
    flag = {"input_range": "-1,1"}
    found = given(path, cells(), 1, "float32", options=flag, input_range=[0, 1])
    np.testing.assert_allclose(found, cells() / 4095 * 2 - 1, atol=1e-6)
    np.testing.assert_array_equal(given(path, cells(), 1, "float32", stored_values=True), cells())
    with pytest.raises(InputError, match="Leave out --input-range"):
        given(path, grey, 1, "uint8", options=flag)


def test_fractions_and_counts_meet_in_the_units_of_training(path):
    fractions = cells() / np.float32(4095)
    found = given(path, fractions, 1, "float32", intensity_range=[100, 3400])
    np.testing.assert_allclose(found, cells(), 1e-6)
    found = given(path, cells(), 1, "float32", intensity_range=[0.02, 0.8])
    np.testing.assert_allclose(found, fractions, 1e-6)
    with pytest.warns(match="trained on values up to 3400"):
        given(path, cells() * 16, 1, "float32", intensity_range=[100, 3400])


def test_one_spoiled_image_does_not_set_the_range_of_training():
    spoiled = ranges_of([cells(), *(spoil(cells()) for spoil in SPOILS.values())], 1)
    np.testing.assert_allclose(spoiled, ranges_of([cells()], 1), atol=10)


@pytest.mark.parametrize("level", [0, 65535])
def test_a_blank_frame_does_not_set_the_range_of_training(level):
    assert ranges_of([cells(), np.full_like(cells(), level)], 1) == ranges_of([cells()], 1)


def test_stains_reach_the_model_or_are_named(path, rng):
    stains = rng.integers(256, size=(20, 30, 5), dtype="uint8")
    np.testing.assert_array_equal(given(path, stains, 5), stains)
    with pytest.warns(match="red and green.*--channels"):
        np.testing.assert_array_equal(given(path, stains[..., :2], 3)[..., :2], stains[..., :2])
    with pytest.raises(InputError, match=r"has 5 channels.*--channels"):
        given(path, stains, 3)
    found = given(path, stains, 3, options={"channels": "4"})
    np.testing.assert_array_equal(found, stains[..., [3, 3, 3]])
    np.testing.assert_array_equal(
        given(path, stains, 2, options={"channels": "5,1"}), stains[..., [4, 0]]
    )
    with pytest.raises(InputError, match="names channel 6"):
        given(path, stains, 3, options={"channels": 6})
    with pytest.raises(InputError, match="has 1 channel, but the model takes 3"):
        given(path, stains[..., :1], 3, stains=True)


@pytest.mark.parametrize(
    "answer", [lambda x: x / 255, lambda x: np.concatenate([1 - x / 255, x / 255], -1)]
)
@pytest.mark.parametrize(("threshold", "lowest"), [(None, 128), ("0.9", 230), (0.1, 26)])
def test_the_score_threshold(answer, threshold, lowest, path):
    ramp = np.arange(256, dtype="uint8")[None]
    tifffile.imwrite(path, ramp)
    data = PixelData(path=path, score_threshold=threshold)
    np.testing.assert_array_equal(label_file(Echo(answer=answer), path, data)[1], ramp >= lowest)


def test_a_lone_logit_is_not_taken_for_a_probability(path):
    tifffile.imwrite(path, blobs())
    with pytest.raises(InputError, match="no probabilities"):
        label_file(Echo(answer=lambda x: x - 3.0), path, PixelData(path=path))


@pytest.mark.parametrize("scale", [0.5, 3])
def test_the_scale_resizes_what_the_network_sees_and_not_the_labels(scale, path):
    image = blobs()[:, :30].clip(0, 1) * 255
    tifffile.imwrite(path, image)
    predictor = Echo()
    pixels, labels = label_file(predictor, path, PixelData(path=path, scale=scale))
    assert predictor.given.shape == (40 * scale, 30 * scale, 1) and pixels.shape == (40, 30, 1)
    np.testing.assert_array_equal(labels, image > 0)


def scores(root, mask, seen, options=None, **metadata):
    """Of a model that answers with the classes `seen`."""
    write(root, [mask])
    Image.fromarray(seen).save(root / "images" / "cell0.png")
    predictor = Echo(answer=lambda x: np.eye(3)[x[..., 0] % 3], **metadata)
    return evaluation_of(PIXELS, predictor, PixelData(path=root, **(options or {}))).metrics


@pytest.mark.parametrize(
    "metadata", [{}, {"class_values": [0, 1, 2]}, {"class_values": [0, 1, 2], "unlabelled": 255}]
)
def test_void_is_in_no_score(metadata, tmp_path):
    assert scores(tmp_path, blobs(), blobs(outline=2), **metadata)["dice"] == 1


def test_a_model_from_scribbles_is_scored_on_scribbles_or_on_full_masks(tmp_path):
    trained = {"masks": "scribbles", "class_values": [1, 2], "unlabelled": 0}
    mask, full = strokes("straight"), blobs(0, [1, 1])
    assert scores(tmp_path / "a", mask, np.uint8(mask != 1), **trained)["dice"] == 1
    with pytest.raises(InputError, match="--masks classes"):
        scores(tmp_path / "b", full, full, **trained)
    assert scores(tmp_path / "c", full, full, {"masks": "classes"}, **trained)["dice"] == 1
