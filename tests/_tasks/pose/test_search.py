"""Scale, tiles and caps, with a detector of white squares whose answers are known."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks import InputError
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tiled_detection import Search

SIDE = 12


class SquareFinder:
    """Like a network, it is sure of squares only near the size that it was trained at."""

    def __init__(self, canvas=(128, 128), cap=100, shape=(None, None), **metadata):
        self.canvas, self.cap, self.passes = canvas, cap, 0
        self.inputs = {"images": ((None, *shape, 3), np.dtype(np.uint8))}
        known = {"image_size": canvas, "object_size": SIDE, "training_scales": [1, 1]}
        self.metadata = {key: value for key, value in (known | metadata).items() if value}

    def with_options(self, **changes):
        return None

    def __call__(self, inputs):
        self.passes += 1
        (pixels,) = inputs["images"]
        white = sitk.GetImageFromArray((pixels[..., 0] > 200).astype(np.uint8))
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.Execute(sitk.ConnectedComponent(white))
        boxes = np.float32([shapes.GetBoundingBox(x) for x in shapes.GetLabels()]).reshape(-1, 4)
        seen = boxes[:, 2:].max(axis=1) * np.divide(self.canvas, pixels.shape[:2]).min()
        scores = np.float32(0.9 - np.abs(np.log2(seen / SIDE)))
        boxes[:, 2:] += boxes[:, :2]
        boxes, scores = (x[scores > 0.25][: self.cap] for x in (boxes, scores))
        keypoints = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, scores])[:, None]
        found = {"boxes": boxes, "scores": scores, "keypoints": keypoints, "classes": 0 * scores}
        padded = {key: np.zeros((1, self.cap, *x.shape[1:]), x.dtype) for key, x in found.items()}
        for key, values in found.items():
            padded[key][0, : len(values)] = values
        return padded | {"num_detections": np.array([len(scores)])}


def squares(height, width, side=SIDE, step=29, start=3):
    """An image, and the centres of its squares."""
    pixels, centres = np.zeros((height, width, 3), np.uint8), []
    for top in range(start, height - side, step):
        for left in range(start, width - side, step):
            pixels[top : top + side, left : left + side] = 255
            centres.append([left + side / 2, top + side / 2])
    return pixels, sorted(centres)


def search(finder, pixels, **options):
    return Search(finder, PoseData(path=Path(), **options))(pixels, Path("hive.png"))


def centres_of(found):
    return sorted(found["keypoints"][:, 0, :2].tolist())


@given(
    height=st.integers(20, 420),
    width=st.integers(20, 420),
    step=st.integers(SIDE + 1, 40),
    start=st.integers(0, 6),
    canvas=st.sampled_from([(128, 128), (96, 160)]),
)
def test_each_object_is_found_once_wherever_the_seams_lie(height, width, step, start, canvas):
    pixels, centres = squares(height, width, step=step, start=start)
    assert centres_of(search(SquareFinder(canvas), pixels, scale=1)) == centres


@pytest.mark.parametrize("size", [(400, 600), (40, 50), (128, 200)])
def test_more_or_less_of_the_scene_is_seen_at_the_scale_of_training(size, capsys):
    pixels, centres = squares(*size)
    found = search(SquareFinder(), pixels)
    assert (centres_of(found), found["scale"]) == (centres, 1)
    assert ("--scale 1 keeps" in capsys.readouterr().err) == (size != (128, 200))


def test_the_same_view_in_more_pixels_is_seen_whole_and_once():
    finder, (pixels, centres) = SquareFinder(), squares(384, 512, side=4 * SIDE, step=100)
    found = search(finder, pixels)
    assert (centres_of(found), found["scale"], finder.passes) == (centres, 0.25, 1)


def test_a_model_that_does_not_know_its_training_scale_names_the_flag(capsys):
    finder, (pixels, centres) = SquareFinder(training_scales=None), squares(400, 600)
    assert search(finder, pixels)["num_detections"] == 0
    assert "--scale 1" in capsys.readouterr().err
    assert centres_of(search(finder, pixels, scale=1)) == centres


@pytest.mark.parametrize(
    "known", [{}, {"shape": (300, 320)}, {"image_size": None, "object_size": None}]
)
def test_objects_beyond_the_cap_are_found(known, capsys):
    pixels, centres = squares(300, 320, step=17)
    assert len(centres) > 300
    assert centres_of(search(SquareFinder((320, 320), **known), pixels)) == centres
    assert capsys.readouterr().err == ""


def test_a_cap_that_was_chosen_holds_and_names_the_image(capsys):
    assert search(SquareFinder(cap=2), squares(128, 128)[0])["num_detections"] == 2
    assert "hive.png" in capsys.readouterr().err


def test_what_an_export_cannot_do_is_refused():
    pixels = squares(128, 128)[0]
    assert search(SquareFinder(), pixels, score_threshold=0.95)["num_detections"] == 0
    with pytest.raises(InputError, match="can only raise"):
        search(SquareFinder(), pixels, score_threshold=0.1)
    with pytest.raises(InputError, match="--static"):
        search(SquareFinder(shape=(128, 128)), pixels, scale=1)
