import json

import numpy as np
import pytest
import SimpleITK as sitk

import keras_landmarks
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.landmarks.locating import locate, model_inputs
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._training.recipes import read_recipe
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.zoo import zoo_folders
from keras_landmarks.io import Scan, read_scan
from keras_landmarks.io.scan_folders import find_scans
from keras_landmarks.layers import VoteAggregation3D
from tests.spoilt_scans import AIR, filled, region


def test_the_model_votes_in_its_graph_at_the_sizes_of_its_recipe():
    model = keras_landmarks.load("mouse_skull")
    recipe = read_recipe(zoo_folders()["mouse_skull"] / "recipe.toml", {})
    assert any(isinstance(layer, VoteAggregation3D) for layer in model._flatten_layers())
    assert model.anatomy.fine_spacing_mm == recipe.fine.spacing_mm
    assert model.anatomy.coarse_spacing_mm == recipe.coarse.spacing_mm


def test_the_published_scores_hold(shared_data):
    published = json.loads((zoo_folders()["mouse_skull"] / "metrics.json").read_text())["metrics"]
    measured = keras_landmarks.evaluate("mouse_skull", shared_data / "mouse_skull" / "val")
    assert measured["mean_error_mm"] == pytest.approx(published["mean_error_mm"], abs=0.002)
    assert measured["found"] == 1


def test_one_skull_in_other_formats_and_axis_orders_gives_the_same_points(shared_data, tmp_path):
    original = find_scans(shared_data / "mouse_skull" / "val")[0]
    image = sitk.ReadImage(original)
    for name, orientation in [("a.nrrd", "SPL"), ("b.mha", "AIR")]:
        sitk.WriteImage(sitk.DICOMOrient(image, orientation), tmp_path / name)
    (_, model), data = open_predictor("mouse_skull"), LandmarksData(path=tmp_path)
    expected, *others = (
        locate(model, path, data)[1].points for path in [original, *tmp_path.iterdir()]
    )
    assert np.linalg.norm(np.array(others) - expected, axis=-1).max() < 0.02


def test_padding_and_metal_move_no_point_and_nothing_holds_none(shared_data, rng):
    scan = read_scan(find_scans(shared_data / "mouse_skull" / "val")[0])
    _, model = open_predictor("mouse_skull")

    def find(array):
        return model(model_inputs(Scan(array.astype(np.float32), scan.affine)))

    plain = filled(scan.array * 16.0 + AIR, "round", AIR)
    found, expected = find(filled(filled(plain, "round", -3024), "pin", 30000)), find(plain)
    both = found["found"] & expected["found"]
    assert both.sum() >= expected["found"].sum() - 1 >= 40
    moved = np.linalg.norm(found["points_mm"] - expected["points_mm"], axis=2)
    pin = index_to_mm(np.argwhere(region("pin", scan.shape)), scan.affine)
    in_pin = np.linalg.norm(expected["points_mm"][:, :, None] - pin, axis=3).min(2) < 0.2
    assert np.median(moved[both]) < 0.02 and moved[both & ~in_pin].max() < 0.2
    # Where the pin has replaced the bone, the model is far less sure.
    assert in_pin.sum() == 2 and (found["radius_mm"] > 2 * expected["radius_mm"])[in_pin].all()
    assert not find(filled(rng.normal(AIR, 20, scan.shape), "round", -3024))["found"].any()
