from pathlib import Path

import keras
import numpy as np
import pytest

from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.photograph_crops import coarse_crops, fine_crops, true_alignment
from keras_landmarks._ops.photographs import Photograph
from keras_landmarks.layers import VoteAggregation2D
from keras_landmarks.models import ImageAnatomy, ImageLandmarker, VoteLandmarker, unet
from tests.backends import BACKEND, to_numpy
from tests.drawn_specimens import SHAPE, draw_specimen
from tests.model_check import check_model

STORED = Path(__file__).parents[1] / "frozen" / "format_2" / "runs" / "photographs" / "run"


def anatomy(**changes):
    shape = 8 * (SHAPE - SHAPE.mean(0))
    sizes = {"frame_sizes": [24], "fine_spacing": 0.5, "coarse_size": 24, "fine_size": 12}
    return ImageAnatomy(names=[*"abcdef"], mean_shape=shape, shape_spread=0.3, **sizes | changes)


def small_model():
    backbones = [unet((None, None, 3), widths=(4,), blocks=(0,), stride=2) for _ in range(2)]
    stages = [VoteLandmarker(backbone, 6, radius=4) for backbone in backbones]
    return ImageLandmarker(*stages, anatomy(pose="any"), metadata={"site": "A"})


@pytest.fixture(scope="module")
def stored():
    model = keras.saving.load_model(STORED / "model.keras")
    assert any(isinstance(layer, VoteAggregation2D) for layer in model._flatten_layers())
    return model


def test_it_has_the_habits_of_a_keras_model(tmp_path):
    images, points = map(np.array, zip(*(draw_specimen(n, (30, 40)) for n in (1, 2)), strict=True))
    check_model(small_model, images, {"points": points.astype("float32")}, tmp_path)


def test_a_specimen_is_found_in_any_pose_and_nothing_else_is(stored, rng):
    poses = [(0, False), (0, True), (100, False), (205, True), (315, False)]
    drawn = [draw_specimen(900 + n, (150, 150), *pose) for n, pose in enumerate(poses)]
    empty = [
        np.zeros((150, 150, 3)),
        np.full((150, 150, 3), 215),
        rng.integers(256, size=(150, 150, 3)),
    ]
    empty.append(np.kron(rng.integers(256, size=(5, 5, 3)), np.ones((30, 30, 1))))
    found = stored.predict_on_batch(np.array([image for image, _ in drawn] + empty, "uint8"))
    errors = np.linalg.norm(found["points"][:5] - [points for _, points in drawn], axis=-1)
    assert errors.mean() < 1 and errors.max() < 3
    assert found["found"][:5].all() and not found["found"][5:].any()
    assert all(np.isfinite(values).all() for values in found.values())


@pytest.mark.skipif(BACKEND == "tensorflow", reason="Its exports are tried on several sizes.")
@pytest.mark.parametrize("size", [(900, 1300), (1, 1), (2, 700)])
def test_any_size_is_taken(stored, size):
    image, points = draw_specimen(3, size)
    found = stored.predict_on_batch(image[None])
    assert np.isfinite(found["points"]).all() and found["found"].any() == (min(size) > 2)
    assert min(size) <= 2 or np.abs(found["points"][0] - points).max() < 20


def test_block_means_keep_every_pixel_in_its_place(rng):
    ramps = np.dstack([*np.indices((50, 71)) * 3, np.zeros((50, 71))]).astype("uint8")
    shrunk = Photograph(keras.ops.convert_to_tensor(ramps), floats(1)).at_spacing(floats(2.1))
    shrunk = shrunk.at_spacing(floats(6))
    assert tuple(shrunk.values.shape) == (8, 11, 3)
    grid = np.array([[0.6, 0.8, 20], [-0.8, 0.6, 30], [0, 0, 1]])
    crop = to_numpy(shrunk.crops(floats(grid[None]), [5, 5]))[0, ..., :2]
    expected = index_to_mm(np.moveaxis(np.indices((5, 5)), 0, -1), grid)
    np.testing.assert_allclose((crop + 1) * 127.5 / 3, expected, atol=1e-3)


def test_the_true_alignment_follows_a_mirrored_specimen_with_a_missing_point():
    affine = np.array([[0, 3, 40], [3, 0, 50], [0, 0, 1]])
    points = index_to_mm(anatomy().shape, affine)
    points[1] = np.nan
    found = true_alignment(floats(points), floats([90, 90]), anatomy())
    np.testing.assert_allclose(to_numpy(found), affine, atol=0.01)


@pytest.mark.parametrize("cut", [coarse_crops, fine_crops])
def test_the_labels_of_crops_lie_on_their_landmarks(cut):
    points = np.full((6, 2), np.nan)
    points[5] = 31.3, 40.6
    distances = np.linalg.norm(np.moveaxis(np.indices((60, 80)), 0, -1) - points[5], axis=-1)
    image = floats(np.repeat(255 * np.exp(-(distances[..., None] ** 2) / 40), 3, -1))
    plain = SearchAugmentation(intensity=0, noise=0, coarse_decoys=0, fine_decoys=0)
    made = cut(Photograph(image, floats(1)), floats(points), 16, anatomy(), plain, Draws(0))
    crops, *_, labels = to_numpy([*made.values()])
    hits = [
        crop[*label[-1].round().astype(int), 0] > 0.6
        for crop, label in zip(crops, labels, strict=True)
        if (np.abs(label[-1] - (len(crop) - 1) / 2) < len(crop) / 2).all()
    ]
    assert len(hits) > 7 and all(hits)
