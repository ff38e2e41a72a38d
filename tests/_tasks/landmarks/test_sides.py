"""Scans that do not say which side is left, folders of subjects, and scans that show nothing."""

import json
import warnings
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
import tifffile

from keras_landmarks import InputError
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._tasks.landmarks import scan_training
from keras_landmarks._tasks.landmarks.examples import load_labelled
from keras_landmarks._tasks.landmarks.recipe import LandmarksData, LandmarksRecipe
from keras_landmarks.data import make_phantom
from keras_landmarks.io import Landmarks, Scan, read_landmarks, write_landmarks, write_scan
from tests.tasks import LANDMARKS, evaluation_of, plan_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
#: Two ears, of which the left one is at the lower index.
EARS = np.zeros((20, 20, 20), np.uint8)
EARS[[4, 15], 9, 9] = 1
AS_SLICER_SHOWS = [[8, 18, 18], [30, 18, 18]]


class Ears:
    """Like a real model, it can tell left from right by the affine alone."""

    inputs, image_rank = dict.fromkeys(["images", "affine"]), 5

    def __init__(self, **metadata):
        self.metadata = {"names": ["left", "right"], "fine_spacing_mm": 2, "coarse_spacing_mm": 1}
        self.metadata |= metadata

    def __call__(self, inputs):
        ears = np.argwhere(inputs["images"][0, ..., 0])
        found = np.full((1, 2), len(ears) == 2)
        ears = ears if found.all() else np.zeros((2, 3))
        order = np.argsort(-index_to_mm(ears, inputs["affine"][0])[:, 0])
        ones = np.ones((1, 2))
        return {"points": ears[None, order], "found": found, "scores": ones, "spread": ones}


def unoriented(path, array=EARS, kind=nib.Nifti1Image):
    image = kind(array, None)
    image.header.set_zooms((2, 2, 2))
    nib.save(image, path)
    return path


def predicted(model, path, **options):
    (folder := path.parent / "out").mkdir(exist_ok=True)
    sections = LANDMARKS.predict(model, path, folder, LandmarksData(path=path, **options))
    tables = {getattr(section, "title", None): section for section in sections}
    points = read_landmarks(folder / f"{LANDMARKS.inputs.stem(path)}.mrk.json").points_mm.tolist()
    return points, str(getattr(tables.get("Scans without an orientation"), "rows", ""))


@pytest.mark.parametrize("kind", ["NIfTI", "Analyze", "NRRD"])
def test_unknown_sides_are_refused_until_stated_or_learnt(tmp_path, kind):
    if kind == "NRRD":
        header = b"NRRD0004\ntype: uchar\nsizes: 20 20 20\nspacings: 2 2 2\nencoding: raw\n\n"
        (path := tmp_path / "a.nrrd").write_bytes(header + EARS.T.tobytes())
    else:
        image = nib.AnalyzeImage if kind == "Analyze" else nib.Nifti1Pair
        path = unoriented(tmp_path / "a.hdr", kind=image)
    for model in (Ears(), Ears(orientations={"MetaImage": "RPS"})):
        with pytest.raises(InputError, match=r"left and right are unknown.*--orientation"):
            predicted(model, path)
    assert predicted(Ears(), path, orientation="rps")[0] == AS_SLICER_SHOWS
    assert predicted(Ears(), path, orientation="LPS")[0] == AS_SLICER_SHOWS[::-1]
    taught = Ears(orientations={kind: "RSP"})
    points, report = predicted(taught, path)
    assert points == AS_SLICER_SHOWS
    assert "RSP, like the files that the model was trained on" in report

    write_landmarks(tmp_path / "a.fcsv", Landmarks(["left", "right"], np.array(points)))
    for model, options in [(taught, {}), (Ears(), {"orientation": "RAS"})]:
        evaluation = evaluation_of(LANDMARKS, model, LandmarksData(path=tmp_path, **options))
        assert evaluation.metrics["max_error_mm"] == 0


def test_a_stack_lies_as_in_slicer_and_the_report_says_so(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", EARS.T)
    points, report = predicted(Ears(), path, spacing=2)
    assert points == AS_SLICER_SHOWS[::-1]
    assert "rest on the order of its slices" in report
    assert predicted(Ears(), path, spacing=2, orientation="RPS")[0] == AS_SLICER_SHOWS
    write_scan(path := tmp_path / "b.nii", Scan(EARS, np.diag([2, 2, 2, 1])))
    assert predicted(Ears(), path) == (points, "")
    with pytest.warns(UserWarning, match="trained on files without an orientation"):
        predicted(Ears(orientations={"NIfTI": None}, knows_sides=False), path)


def test_a_model_remembers_the_files_that_it_was_trained_on(tmp_path, monkeypatch):
    warnings.filterwarnings("ignore", ".*lacks an orientation")
    monkeypatch.setattr(
        scan_training,
        "Validator",
        lambda model, *_: Mock(model=model, calibrated_copy=lambda: model),
    )
    monkeypatch.setattr(scan_training, "_prepare", lambda *_: None)
    for seed in range(2):
        scan, (names, points) = make_phantom(seed, spacing=2)
        unoriented(tmp_path / f"{seed}.nii", scan.array)
        shown = 2 * index_to_mm(points, np.linalg.inv(scan.affine))
        write_landmarks(tmp_path / f"{seed}.fcsv", Landmarks(names, shown))

    def planned(start=None, **options):
        small = {"widths": [2, 2], "blocks": [0, 0]}
        data = {"path": tmp_path, **options}
        return plan_of(
            LANDMARKS, LandmarksRecipe(task="landmarks", data=data, coarse=small, fine=small), start
        )

    plain, mirrored = planned().deliver(), planned(orientation="LAS").deliver()
    assert (plain.metadata["orientations"], plain.metadata["knows_sides"]) == (
        {"NIfTI": None},
        False,
    )
    assert mirrored.metadata["orientations"] == {"NIfTI": "LAS"}
    np.testing.assert_allclose(mirrored.anatomy.shape, plain.anatomy.shape * [1, -1, 1], atol=1e-4)
    assert planned(mirrored).recipe.data.orientation == "LAS"
    assert predicted(Ears(orientations={"NIfTI": None}), unoriented(tmp_path / "a.nii"))[0]


@pytest.mark.parametrize(("voxel", "is_doubted"), [(2, False), (0.2, True), (6, True)])
def test_a_scan_with_no_point_found_is_a_warning(tmp_path, voxel, is_doubted):
    write_scan(path := tmp_path / "a.nii", Scan(EARS * 0, np.diag([voxel] * 3 + [1])))
    with pytest.warns(UserWarning, match=r"a\.nii: no point was found") as caught:
        points, _ = predicted(Ears(), path)
    assert ("voxel size" in str(caught[0].message)) == is_doubted
    assert np.isnan(points).all()
    (markups,) = json.loads((tmp_path / "out" / "a.mrk.json").read_text())["markups"]
    assert not any(point.get("position") for point in markups["controlPoints"])


@pytest.mark.parametrize("below", ["sub-{}", "sub-{}/ses-1/anat", "mouse {}"])
def test_subjects_whose_labels_lie_under_derivatives(tmp_path, below):
    for number in (1, 2):
        raw, derived = (tmp_path / top / below.format(number) for top in ("rawdata", "derivatives"))
        for path in (
            raw / f"sub-{number}_ct.nii.gz",
            derived / f"sub-{number}_seg-vert_msk.nii.gz",
        ):
            write_scan(path, Scan(EARS, np.eye(4)))
        (raw / f"sub-{number}_ct.json").write_text('{"KVP": 120}')
        centroids = [{"direction": ["L", "P", "S"]}, {"label": 20, "X": number, "Y": 2, "Z": 3}]
        (derived / f"sub-{number}_seg-subreg_ctd.json").write_text(json.dumps(centroids))
    assert LANDMARKS.recognises(tmp_path)
    for options in (
        {"path": tmp_path},
        {"path": tmp_path / "rawdata"},
        {"path": tmp_path / "rawdata", "points": tmp_path / "derivatives"},
    ):
        labelled = load_labelled(LandmarksData(**options))
        assert [case.points.tolist() for case in labelled.cases] == [[[1, 2, 3]], [[2, 2, 3]]]
        assert not labelled.unlabelled


def test_subjects_directly_beside_derivatives(tmp_path):
    write_scan(tmp_path / "sub-1" / "a.nii", Scan(EARS, np.eye(4)))
    points = tmp_path / "derivatives" / "sub-1" / "a.fcsv"
    write_landmarks(points, Landmarks(["nasion"], np.ones((1, 3))))
    (case,) = load_labelled(LandmarksData(path=tmp_path)).cases
    assert case.points_path == points


@pytest.mark.parametrize("suffix", [".mhd", ".mha"])
def test_the_files_of_a_scan_include_voxels_in_a_subfolder(tmp_path, suffix):
    (voxels := tmp_path / "raw [1]" / "listed.raw").parent.mkdir()
    voxels.write_bytes(bytes(8))
    (header := tmp_path / f"a{suffix}").write_text("ElementDataFile = raw [1]/listed.raw\n")
    assert LANDMARKS.inputs.files_of(header) == [header, voxels]
