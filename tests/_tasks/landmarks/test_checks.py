"""Loading and checking a data folder, on phantom heads and on the real skulls."""

import re
import shutil

import numpy as np
import pytest
from pydantic import ValidationError

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, index_to_mm
from keras_landmarks._tasks.landmarks.checks import check_scans
from keras_landmarks._tasks.landmarks.examples import load_labelled
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks.io import (
    Landmarks,
    Scan,
    read_landmarks,
    read_scan,
    write_landmarks,
    write_scan,
)

#: In an MRI of a head: plain tissue, an air cavity, the skin, and five bright structures.
SITES = np.array(
    [
        [10, 30, 30], [0, -55, -20], [0, -85, 0], [35, -30, 0],
        [-35, -30, 0], [25, 20, -30], [-20, 10, 35], [5, -20, 40],
    ]
)  # fmt: skip
SHAPE = (64, 72, 30)
#: Thick slices, and the origin in the middle, so that negating x and y stays within the head.
AFFINE = compose(np.diag([3.2, 3.2, 6]), [-100.8, -113.6, -87])
PLACES = index_to_mm(np.moveaxis(np.indices(SHAPE), 0, -1), AFFINE)


def write_heads(folder, count=6, landmarks=8, seed=0):
    rng = np.random.default_rng(seed)
    for number in range(count):
        angle, size, shift = rng.normal(0, 0.15), rng.normal(1, 0.04), rng.normal(0, 3, 3)
        cos, sin = np.cos(angle), np.sin(angle)
        pose = compose(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) * size, shift)
        places = index_to_mm(PLACES, np.linalg.inv(pose))
        sites = SITES + rng.normal(0, 1, SITES.shape)
        array = 300.0 * (np.square(places / [68, 85, 70]).sum(axis=-1) < 1)
        array[np.linalg.norm(places - sites[1], axis=-1) < 14] = 0
        for site in sites[3:]:
            array[np.linalg.norm(places - site, axis=-1) < 9] = 700
        array = np.abs(array + rng.normal(0, 12, SHAPE)) * rng.uniform(0.5, 2)
        write_scan(folder / f"head{number}.nii", Scan(array.astype(np.int16), AFFINE))
        names = [f"head{number}-{k + 1}" for k in range(landmarks)]
        points = index_to_mm(sites[:landmarks], pose)
        write_landmarks(folder / f"head{number}.mrk.json", Landmarks(names, points))
    return folder


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return write_heads(tmp_path_factory.mktemp("heads"))


@pytest.fixture
def heads(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "heads")


def check(folder, **options):
    return check_scans(LandmarksData(path=folder, **options))


def edit(path, change):
    names, points = read_landmarks(path)
    write_landmarks(path, Landmarks(*change(names, points)))


def moved(row, place):
    return lambda names, p: (names, np.vstack([p[:row], place, p[row + 1 :]]))


@pytest.mark.parametrize(("count", "landmarks"), [(6, 8), (1, 1), (2, 1), (2, 8), (3, 3), (3, 5)])
def test_sound_data_has_no_findings(tmp_path, count, landmarks):
    assert check(write_heads(tmp_path, count, landmarks)) == []


@pytest.mark.parametrize(
    ("change", "severity", "cause"),
    [
        (lambda n, p: (n, p * [-1, -1, 1]), "error", "LPS/RAS"),
        (lambda n, p: (n, p + 500), "error", "8 of 8 outside"),
        (lambda n, p: (n, p / 8 + [80, 90, 60]), "error", "off the specimen"),
        (lambda n, p: (n, p[[0, 1, 2, 4, 3, 5, 6, 7]]), "error", "swapped: '4' with '5'"),
        (lambda n, p: (["nasion", *n[1:]], p), "error", "has 'nasion' but lacks '1'"),
        (lambda n, p: ([n[1], *n[1:]], p), "error", "more than one point labelled"),
        (lambda n, p: (n, np.roll(p, 1, axis=0)), "error", "out of order"),
        (moved(2, [-999] * 3), "error", "outside the scan: '3'"),
        (moved(2, [0, -130, 0]), "warning", "outside the scan: '3'"),
        (moved(2, [85, -95, 60]), "warning", "off the specimen, in empty space: '3'"),
        (moved(0, [-10, 45, 10]), "warning", "outlying points.*'1'"),
        (moved(0, [np.nan] * 3), "warning", "not placed.*'1'"),
        (lambda n, p: (n[1:], p[1:]), "warning", "lacks labels.*'1'"),
        (lambda n, p: (n, p * [1, 0.6, 1]), "warning", "outlying shape"),
        (lambda n, p: (n, p * [-1, 1, 1]), "warning", "mirror image"),
    ],
)
def test_a_fault_is_named_in_its_file_alone(heads, change, severity, cause):
    edit(heads / "head2.mrk.json", change)
    findings = check(heads)
    assert {finding.path.name for finding in findings} == {"head2.mrk.json"}
    assert findings[0].severity == severity
    assert any(re.search(cause, f.message) for f in findings if f.severity == severity), findings


@pytest.mark.parametrize(
    ("name", "text", "severity", "cause"),
    [
        ("head2.csv", "label,x,y,z\n", "warning", "only a header"),
        ("head2.fcsv", "# Markups fiducial file version = 5.6\n", "warning", "only a header"),
        ("head2.csv", "label,l,p,s\n1,,,\n2,,,", "warning", "none of its 2 points is placed"),
        ("head2.csv", "label,l,p,s\n1,4,5,6\n1,4,5,6", "error", "same row is written twice"),
    ],
)
def test_a_file_without_usable_rows_is_named(heads, name, text, severity, cause):
    (heads / "head2.mrk.json").unlink()
    (heads / name).write_text(text)
    (finding,) = [finding for finding in check(heads) if finding.path.name == name]
    assert finding.severity == severity
    assert cause in finding.message


def test_a_repeated_row_without_labels_is_an_error(heads):
    points = read_landmarks(heads / "head2.mrk.json").points_mm
    (heads / "head2.mrk.json").unlink()
    np.savetxt(heads / "head2.csv", points[[*range(8), 7]], header="l p s")
    finding = check(heads)[0]
    assert (finding.severity, finding.path.name) == ("error", "head2.csv")
    assert re.search("'8' and '9' are both at .* row written twice", finding.message)


OUTSIDE_THE_CIRCLE = np.linalg.norm(PLACES[..., :2] / [102, 115], axis=-1) > 1
RIM = (np.abs(PLACES) > [95, 108, 85]).any(axis=-1)
PIN = np.linalg.norm((PLACES - [-30, 40, -20]) / [12, 12, 40], axis=-1) < 1


@pytest.mark.parametrize(
    ("where", "value"),
    [(OUTSIDE_THE_CIRCLE, -3024), (RIM, -32768), (RIM, 32767), (PIN, 30000)],
    ids=["round", "dark rim", "bright rim", "pin"],
)
def test_padding_and_metal_neither_make_nor_hide_a_fault(heads, where, value):
    array, affine = read_scan(heads / "head2.nii")
    write_scan(heads / "head2.nii", Scan(np.where(where, np.int16(value), array), affine))
    assert check(heads) == []
    edit(heads / "head2.mrk.json", lambda n, p: (n, p * [-1, -1, 1]))
    assert "LPS/RAS" in check(heads)[0].message


def test_a_display_unit_changes_nothing(heads):
    for path in heads.glob("*.json"):
        path.write_text(path.read_text().replace('"mm"', '"um"'))
    assert check(heads) == []


def test_faults_of_files_are_all_reported_at_once(heads):
    (heads / "head0.mrk.json").rename(heads / "hed0.mrk.json")
    (heads / "head1.mrk.json").write_text("{")
    (heads / "head2.nii").write_bytes((heads / "head2.nii").read_bytes()[:5000])
    write_scan(heads / "head3.nii", Scan(np.zeros(SHAPE), AFFINE))
    report = "\n".join(map(str, check(heads)))
    assert re.search(r"warning: .*hed0.mrk.json: no scan", report)
    assert re.search(r"warning: .*skipped \(1\): head0.nii", report)
    assert re.search(r"error: .*head1.mrk.json is .*truncated", report)
    assert re.search(r"error: .*head2.nii is truncated", report)
    assert re.search(r"error: .*head3.nii is blank", report)


def test_a_duplicate_is_found_in_another_format_and_axis_order(heads):
    array, affine = read_scan(heads / "head1.nii")
    stored = affine @ compose(np.diag([-1, 1, 1])[:, ::-1], [SHAPE[0] - 1, 0, 0])
    write_scan(heads / "twin.nrrd", Scan(array[::-1].T * 0.3, stored))
    shutil.copy(heads / "head1.mrk.json", heads / "twin.mrk.json")
    (finding,) = check(heads)
    assert finding.path.name == "twin.nrrd"
    assert "duplicate of head1.nii" in finding.message


def test_points_in_a_folder_of_their_own_with_some_missing(heads, tmp_path):
    for number, suffix in enumerate([".fcsv", ".csv", ".MRK.JSON"]):
        names, points = read_landmarks(heads / f"head{number}.mrk.json")
        path = tmp_path / "points" / f"HEAD{number}{suffix}"
        write_landmarks(path, Landmarks(names[number:], points[number:]))
    (tmp_path / "points" / "head3.json").write_text('{"EchoTime": 0.003}')
    data = LandmarksData(path=heads, points=tmp_path / "points")
    labelled = load_labelled(data, names=["3", "1", "other"])
    assert [scan.name for scan in labelled.unlabelled] == ["head3.nii", "head4.nii", "head5.nii"]
    expected = [read_landmarks(heads / "head1.mrk.json").points_mm[2], [np.nan] * 3, [np.nan] * 3]
    np.testing.assert_array_equal(labelled.cases[1].points, expected)
    assert load_labelled(data).names == list("12345678")


def test_two_points_files_for_one_scan_must_agree(heads):
    write_landmarks(heads / "head0.fcsv", read_landmarks(heads / "head0.mrk.json"))
    assert len(load_labelled(LandmarksData(path=heads)).cases) == 6
    edit(heads / "head0.mrk.json", moved(0, [0, 0, 0]))
    with pytest.raises(InputError, match=r"head0.fcsv and head0.mrk.json hold different points"):
        load_labelled(LandmarksData(path=heads))


def test_no_labelled_scan_is_one_message(heads):
    with pytest.raises(InputError, match=r"model's landmarks \(nasion\)"):
        load_labelled(LandmarksData(path=heads), names=["nasion"])
    for path in heads.glob("*.json"):
        path.unlink()
    with pytest.raises(InputError, match="no labelled scan, only 6 without points"):
        load_labelled(LandmarksData(path=heads))
    assert [finding.severity for finding in check(heads)] == ["error"]


def test_options_as_they_are_typed():
    data = LandmarksData(path=".", spacing="0.5, 0.5,2", coordinate_system="ras")
    assert (data.spacing, data.coordinate_system) == ((0.5, 0.5, 2), "RAS")
    assert LandmarksData(path=".", spacing=0.1).spacing == (0.1, 0.1, 0.1)
    for spacing in ("0,5", "-1", "nan", "0,5,0,5,2", True):
        with pytest.raises(ValidationError):
            LandmarksData(path=".", spacing=spacing)


@pytest.mark.parametrize(
    "folders", [["train"], ["val"], ["wrong_frame"], ["train", "wrong_frame"]], ids="+".join
)
def test_the_real_skulls(shared_data, tmp_path, folders):
    for folder in folders:
        shutil.copytree(shared_data / "mouse_skull" / folder, tmp_path, dirs_exist_ok=True)
        tmp_path.chmod(0o700)
    errors = [finding.path.name for finding in check(tmp_path) if finding.severity == "error"]
    assert errors == (["LG.J_.mrk.json", "PL.J_.mrk.json"] if "wrong_frame" in folders else [])
