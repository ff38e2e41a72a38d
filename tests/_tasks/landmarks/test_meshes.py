"""Folders of meshes: their checks, and points that end on the surface."""

from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._geometry.affines import mm_to_index
from keras_landmarks._tasks.landmarks import scan_training
from keras_landmarks._tasks.landmarks.recipe import LandmarksRecipe
from keras_landmarks._workflows import predict
from keras_landmarks.io import Landmarks, Scan, read_landmarks, write_landmarks, write_scan
from tests.drawn_specimens import write_specimens
from tests.tasks import LANDMARKS, split_of

NAMES = [*"abcdefgh", "centre"]


def write_mesh(folder, seed, suffix=".ply"):
    """An ellipsoid with eight landmarks on its surface, and one in its middle."""
    radii = np.array([9, 3, 2]) * np.random.default_rng(seed).uniform(0.95, 1.05, 3)
    mesh = trimesh.creation.icosphere(1).apply_scale(radii).apply_translation([20, 10, 0])
    mesh.export(folder / f"{seed}{suffix}")
    points = np.vstack([mesh.vertices[[0, 2, 5, 7, 9, 14, 20, 33]], [20, 10, 0]])
    write_landmarks(folder / f"{seed}.mrk.json", Landmarks(NAMES, points))
    return points


@pytest.fixture
def folder(tmp_path):
    for seed, suffix in enumerate([".ply", ".obj", ".stl", ".ply"]):
        write_mesh(tmp_path, seed, suffix)
    return tmp_path


def messages(folder, **flags):
    return [str(finding) for finding in keras_landmarks.check(folder, **flags)]


def test_a_mesh_that_does_not_lie_under_its_points_is_named(folder):
    assert messages(folder) == []
    points = read_landmarks(folder / "0.mrk.json").points_mm
    for moved, cause in [(points * (-1, -1, 1), "--mesh-system RAS"), (points + 1, "not moved")]:
        write_landmarks(folder / "0.mrk.json", Landmarks(NAMES, moved))
        (message,) = messages(folder)
        assert message.startswith("error") and "0.ply does not lie under" in message
        assert cause in message
    points[1] += 0.5
    write_landmarks(folder / "0.mrk.json", Landmarks(NAMES, points))
    assert "points off the surface: 'b'" in "".join(messages(folder))


def test_the_flag_states_the_system_of_meshes_that_do_not(tmp_path):
    write_landmarks(
        tmp_path / "0.mrk.json", Landmarks(NAMES, write_mesh(tmp_path, 0) * (-1, -1, 1))
    )
    assert "does not lie under" in "".join(messages(tmp_path))
    assert "error" not in "".join(messages(tmp_path, mesh_system="ras"))


def test_a_truncated_mesh_gets_one_message(folder):
    (folder / "3.ply").write_bytes((folder / "3.ply").read_bytes()[:-50])
    (message,) = messages(folder)
    assert "3.ply is truncated" in message


@pytest.mark.parametrize("other", ["scan", "photograph"])
def test_a_folder_that_mixes_kinds_gets_one_message(folder, other):
    if other == "scan":
        write_scan(folder / "ct.nii", Scan(np.ones((4, 4, 4)), np.eye(4)))
        write_landmarks(folder / "ct.fcsv", Landmarks(NAMES, np.ones((9, 3))))
    else:
        write_specimens(folder, [0])
    (message,) = messages(folder)
    assert "mixes labelled data of different kinds" in message


def test_a_scans_own_surface_beside_it_is_not_another_specimen(tmp_path):
    write_mesh(tmp_path, 0)
    write_scan(tmp_path / "0.nii", Scan(np.ones((4, 4, 4)), np.eye(4)))
    (example,) = LANDMARKS.training_examples(LANDMARKS.data_settings(tmp_path, {}), {})
    assert example.source.name == "0.nii"


def test_landmarks_that_were_labelled_on_the_surface_end_on_it(folder, monkeypatch):
    monkeypatch.setattr(scan_training, "Validator", lambda model, *_: model)
    monkeypatch.setattr(scan_training, "two_stage_plan", lambda _, model, batches: model)
    small = {"widths": [2, 2], "blocks": [0, 0]}
    fine = small | {"spacing_mm": 0.4}
    recipe = LandmarksRecipe(task="landmarks", data={"path": folder}, coarse=small, fine=fine)
    metadata = LANDMARKS.plan(recipe, split_of(LANDMARKS, recipe), None).metadata
    assert metadata["on_surface"] == [True] * 8 + [False]

    true = read_landmarks(folder / "0.mrk.json").points_mm
    outside = true + 0.05 * (true - true[-1]) + 0.01

    class Model(SimpleNamespace):
        def __call__(self, inputs):
            ones = np.ones((1, 9))
            points = mm_to_index(outside, inputs["affine"][0])[None]
            return {"points": points, "found": ones > 0, "scores": ones, "spread": ones}

    model = Model(
        metadata=metadata | {"input": "mesh"}, inputs={"affine": None}, image_rank=5, outputs={}
    )
    monkeypatch.setattr(predict, "open_predictor", lambda _: (LANDMARKS.for_model(model), model))
    (result,) = keras_landmarks.predict("mouse_skull", folder / "0.ply", folder / "out")
    points = read_landmarks(result).points_mm
    mesh = trimesh.load_mesh(folder / "0.ply")
    assert trimesh.proximity.closest_point_naive(mesh, points[:8])[1].max() < 1e-5
    np.testing.assert_allclose(points[8], outside[8])

    del model.metadata["input"]
    with pytest.raises(InputError, match=r"0\.ply is not a scan"):
        keras_landmarks.predict("mouse_skull", folder / "0.ply", folder / "other")
