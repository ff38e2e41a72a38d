from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_landmarks._geometry.affines import compose
from keras_landmarks._tasks.landmarks.derive import derive
from keras_landmarks._tasks.landmarks.examples import LabelledScan, load_labelled
from keras_landmarks._tasks.landmarks.mean_shape import mean_shape, mirror_partners
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._workflows.splitting import split_examples
from keras_landmarks.data import write_phantoms
from keras_landmarks.io import Scan, read_scan, write_scan


def derived(folder, kept=slice(None), **tables):
    recipe = LandmarksRecipe(task="landmarks", data={"path": folder}, **tables)
    labelled = load_labelled(recipe.data)
    cases = [replace(c, points=c.points[kept]) for c in labelled.cases]
    return derive(recipe, labelled.names[kept], cases, None)


@pytest.mark.parametrize("size_mm", [20, 200])
def test_sizes_follow_the_specimen_and_given_values_stay(size_mm, tmp_path):
    write_phantoms(tmp_path, range(3), size_mm=size_mm, spacing=np.array([1, 1, 4]) * size_mm / 48)
    recipe, anatomy = derived(tmp_path, coarse={"crop_size": 40})
    assert size_mm / 48 <= recipe.fine.spacing_mm <= 2 * size_mm / 48
    assert size_mm / 40 <= anatomy.coarse_spacing_mm <= size_mm / 24
    assert (anatomy.coarse_size, anatomy.pose, anatomy.mirror) == (40, "aligned", [])


@pytest.mark.parametrize("count", [1, 2])
def test_landmarks_on_a_line_learn_every_rotation(count, tmp_path):
    write_phantoms(tmp_path, range(3), spacing=2)
    _, anatomy = derived(tmp_path, slice(count))
    assert anatomy.pose == "any"
    assert anatomy.shape_spread_mm < 3


def test_mean_shape_bridges_missing_points(rng):
    shape = rng.normal(0, 10, (8, 3))
    turns = [turn * np.linalg.det(turn) for turn in np.linalg.qr(rng.normal(size=(4, 3, 3))).Q]
    points = np.array([shape @ turn + 50 for turn in turns])
    points[range(4), range(4)] = np.nan
    mean, spread = mean_shape(points, rotate=True)
    np.testing.assert_allclose(
        np.linalg.norm(mean, axis=1), np.linalg.norm(shape - shape.mean(0), axis=1)
    )
    assert spread < 1e-6


def test_mirror_pairs_midline_and_unpartnered_points(rng):
    side = rng.uniform((2, -20, -5), (8, 20, 5), (6, 3))
    shape = np.concatenate([side, side * (-1, 1, 1), [[0, 25, 1], [5, 0, 9]]])
    assert mirror_partners(shape - shape.mean(0), 0.5) == [*range(6, 12), *range(6), 12, -1]
    assert mirror_partners(rng.normal(0, 10, (14, 3)), 0.5) == []


@pytest.mark.parametrize("count", [1, 2])
def test_a_scanners_origin_is_no_variation_of_shape(count, rng):
    points = rng.normal(0, 10, (count, 3)) + rng.normal(0, 100, (6, 1, 3))
    assert mean_shape(points, rotate=True)[1] < 1e-6


def test_a_scan_with_a_rare_landmark_is_trained_on():
    cases = [
        LabelledScan(Path(str(index)), Path(), list("abcd"), np.full((4, 3), np.nan), None)
        for index in range(4)
    ]
    for index, case in enumerate(cases):
        case.points[[0, index]] = 1
    recipe = LandmarksRecipe(task="landmarks", data={"path": "."}, training={"held_back": 0.7})
    trained = split_examples(cases, recipe.training, None).trained
    assert {"1", "2", "3"} <= {case.source.name for case in trained}


@pytest.mark.parametrize("value", [32767, np.nan])
def test_bright_padding_does_not_put_the_landmarks_in_the_dark(value, tmp_path):
    for path in write_phantoms(tmp_path, range(3), spacing=2):
        scan = read_scan(path)
        padded = np.pad(scan.array * 500 - 1000, 10, constant_values=value)
        write_scan(path, Scan(padded, scan.affine @ compose(np.eye(3), np.full(3, -10))))
    assert derived(tmp_path)[1].background_quantile == 0.25
