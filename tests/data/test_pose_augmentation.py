import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks._errors import InputError
from keras_landmarks.data.pose_augmentation import PoseAugmentation
from keras_landmarks.data.pose_crops import pose_crops
from keras_landmarks.io.poses.coco import read_coco
from tests.pose_data import write_coco

# A nose, a left and a right point on pixel centres, and one that is unlabelled.
POINTS = np.array([[44.5, 30.5], [36.5, 41.5], [51.5, 43.5], [np.nan, np.nan]])
LABELS = {"boxes": np.array([[31.5, 25.5, 56.5, 48.5]]), "keypoints": POINTS[None]}


def dots():
    image = np.zeros((80, 90, 3), np.uint8)
    for channel, (x, y) in enumerate(POINTS[:3].astype(int)):
        image[y - 1 : y + 2, x - 1 : x + 2, channel] = np.outer([1, 2, 1], [1, 2, 1]) * 60
    return image


def centroid(plane):
    return (
        np.array([(index + 0.5).ravel() @ plane.ravel() for index in np.indices(plane.shape)])[::-1]
        / plane.sum()
    )


def handedness(points):
    return np.sign(np.linalg.det(points[1:3] - points[0]))


@given(st.integers(0, 2**32), st.floats(-3, 3))
def test_keypoints_stay_on_their_pixels_and_a_mirror_swaps_names(seed, stray):
    augment = PoseAugmentation(rotation=180, zoom=1.5, colour_strength=0, flip=[0, 2, 1, 3])
    view, labels = augment(dots(), LABELS, (44 + stray, 38), 48, np.random.default_rng(seed))
    # Without its grey part, the view has no margins.
    coloured = view - view.min(axis=-1, keepdims=True)
    drawn = np.array([centroid(coloured[..., channel].astype(float)) for channel in range(3)])
    points = labels["keypoints"][0]
    mirrored = handedness(drawn) != handedness(POINTS)
    np.testing.assert_allclose(points[:3], drawn[[0, 2, 1] if mirrored else ...], atol=0.1)
    assert handedness(points) == handedness(POINTS)
    assert np.isnan(points[3]).all()
    margin = 5 * np.linalg.norm(points[1] - points[2]) / np.linalg.norm(POINTS[1] - POINTS[2])
    expected = [*points[:3].min(0) - margin, *points[:3].max(0) + margin]
    np.testing.assert_allclose(labels["boxes"][0], expected)


def test_a_mirror_turns_an_uneven_box_and_colour_moves_nothing():
    labels = {"boxes": np.array([[40.0, 20, 60, 35]]), "keypoints": POINTS[None, :1]}
    augment = PoseAugmentation(rotation=0, zoom=1, flip=[0])
    boxes = set()
    for seed in range(8):
        view, moved = augment(dots(), labels, (45, 30), 20, np.random.default_rng(seed))
        row, column = np.unravel_index(view[..., 0].argmax(), (20, 20))
        np.testing.assert_allclose(moved["keypoints"][0, 0], [column + 0.5, row + 0.5])
        boxes.add(tuple(moved["boxes"][0]))
    assert boxes == {(5, 0, 25, 15), (-5, 0, 15, 15)}


@pytest.mark.parametrize(("flip", "cause"), [([1, 2, 0], "undo itself"), ([0, 1, 1], "once")])
def test_a_bad_flip_table_is_refused(flip, cause):
    with pytest.raises(InputError, match=cause):
        PoseAugmentation(flip=flip)


def test_crops_go_on_from_a_given_batch(tmp_path):
    images = read_coco(write_coco(tmp_path)).images
    options = {"image_size": 96, "crop_size": 32, "batch_size": 2}
    _, second = pose_crops(images, **options).take(2).as_numpy_iterator()
    (resumed,) = pose_crops(images, first_batch=1, **options).take(1).as_numpy_iterator()
    np.testing.assert_equal(resumed, second)


def test_crops_are_seeded_padded_and_true_to_the_resized_image(tmp_path):
    images = read_coco(write_coco(tmp_path)).images
    options = {"image_size": 144, "crop_size": 64, "batch_size": 16, "empty_scenes": 0}
    options["occlusion"] = 0
    augmentation = PoseAugmentation(rotation=180, colour_strength=0, flip=[0, 2, 1])
    (views, labels), (again, _) = (
        next(pose_crops(images, augmentation=augmentation, **options).as_numpy_iterator())
        for _ in range(2)
    )
    np.testing.assert_array_equal(views, again)
    assert (labels["classes"] == -1).any()
    tails = labels["keypoints"][:, :, 0]
    inside = (labels["classes"] >= 0) & (np.abs(tails - 32) < 31).all(axis=-1)
    x, y = tails[inside].astype(int).T
    assert len(x) > 8
    assert (np.abs(views[np.nonzero(inside)[0], y, x] - np.array([255, 0, 0])) < 30).all()
