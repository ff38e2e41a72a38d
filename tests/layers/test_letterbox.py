from functools import partial

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks._geometry.letterbox import place, to_canvas, to_image
from keras_landmarks.layers import Letterbox, Unletterbox
from tests.backends import BACKEND, compiled, to_numpy
from tests.layer_check import check_layer


def detections_of(boxes, keypoints):
    """One image, with one row of padding."""
    rows = {"boxes": [boxes, [0] * 4], "keypoints": [keypoints, np.zeros_like(keypoints)]}
    return {
        **{name: np.float32([values]) for name, values in rows.items()},
        "classes": np.int32([[0, -1]]),
    }


def test_shared_check(rng, tmp_path):
    shapes = [(2, 9, 21, 3), (1, 70, 33, 3), (1, 1, 200, 3)]
    cases = [(rng.integers(0, 256, shape, "uint8"),) for shape in shapes]
    check_layer(lambda: Letterbox(32, multiple=8), cases, tmp_path, differentiable=False, atol=2e-3)


def test_unletterbox_shared_check(rng, tmp_path):
    cases = []
    for count in (2, 5):
        canvas = Letterbox(32)(np.zeros((1, 10 * count, 30, 1)))
        detections = detections_of([-3, 9, 20, 40], rng.uniform(0, 32, (count, 3)))
        cases.append((detections, to_numpy(canvas)))
    check_layer(lambda: Unletterbox(clip=True), cases, tmp_path, differentiable=False)


def test_corners_of_a_large_image_come_back():
    canvas = to_numpy(Letterbox(1280)(np.zeros((1, 1571, 3775, 1), "uint8")))
    rows, columns = np.nonzero(canvas["images"][0, ..., 0] == 0)
    left, top, right, bottom = box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert box == (0, 373, 1280, 906)
    found = Unletterbox()(detections_of(box, [[right, top, 0.5], [left, bottom, 1]]), canvas)
    found = to_numpy(found)
    np.testing.assert_allclose(found["boxes"][0], [[0, 0, 3775, 1571], [0] * 4], atol=0.01)
    np.testing.assert_allclose(found["keypoints"][0, 0], [[3775, 0, 0.5], [0, 1571, 1]], atol=0.01)
    assert not np.any(found["keypoints"][0, 1])


@given(height=st.integers(20, 90), width=st.integers(20, 90), multiple=st.sampled_from([None, 16]))
def test_each_canvas_pixel_shows_the_point_that_the_rule_names(height, width, multiple):
    centres = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
    layer = Letterbox((40, 48), multiple=multiple, fill=-1)
    # JAX would otherwise compile each op for each size.
    canvas = to_numpy((compiled(layer) if BACKEND == "jax" else layer)(np.float32(centres[None])))
    shown = canvas["images"][0]
    rows, columns = np.nonzero(shown[..., 0] >= 0)
    points = to_image(np.stack([columns, rows], 1) + 0.5, canvas["scale"], canvas["offset"])
    inside = np.clip(points, 0.5, [width - 0.5, height - 0.5])
    np.testing.assert_allclose(shown[rows, columns], inside, atol=1e-3)
    assert np.ptp(rows) == 39 or np.ptp(columns) == 47


@pytest.mark.parametrize("shape", [(91, 130), (7, 5)])
def test_resizing_interpolates_between_four_pixels_without_smoothing(shape, rng):
    image = rng.integers(0, 256, shape, "uint8")
    shown = to_numpy(Letterbox(24, multiple=1)(image[None, ..., None]))["images"][0, ..., 0]
    for axis, (new, old) in enumerate(zip(shown.shape, shape, strict=True)):
        at = (np.arange(new) + 0.5) * old / new - 0.5
        image = np.apply_along_axis(partial(np.interp, at, np.arange(old)), axis, image)
    np.testing.assert_allclose(shown, image, atol=3e-3)


def test_sizes_in_a_tensor_are_placed_as_known_ones_are(rng):
    sizes = np.int32([*rng.integers(1, 4000, (500, 2)), (3, 1280), (5, 1280)])  # Two are ties.
    in_tensors = place(keras.ops.convert_to_tensor(sizes), (640, 640), multiple=32)
    np.testing.assert_equal(to_numpy(list(in_tensors)), list(place(sizes, (640, 640), multiple=32)))


def test_a_multiple_trims_the_margins():
    placement = place([360, 640], (640, 640), multiple=32)
    assert placement.canvas.tolist() == [384, 640]
    assert to_canvas([0.0, 0.0], placement.scale, placement.offset).tolist() == [0, 12]


def test_clipping_is_a_choice():
    canvas = Letterbox(20)(np.zeros((1, 10, 20, 1)))
    detections = detections_of([-2, 0, 25, 10], [[3, 19, 1]])
    free, clipped = (to_numpy(Unletterbox(clip=clip)(detections, canvas)) for clip in (False, True))
    assert free["boxes"][0, 0].tolist() == [-2, -5, 25, 5]
    assert clipped["boxes"][0, 0].tolist() == [0, 0, 20, 5]
    assert clipped["keypoints"][0, 0, 0].tolist() == [3, 10, 1]


@pytest.mark.parametrize("size", [0, (1, 2, 3), 6.5])
def test_refuses_a_bad_size(size):
    with pytest.raises(ValueError, match="one or two positive integers"):
        Letterbox(size)
