from pathlib import Path

import numpy as np
import pytest

from keras_landmarks.io import Landmarks
from keras_landmarks.io.points.matching import match_by_name

NAN = np.nan


def match(label_lists, stems=None, names=None):
    """Each point's x is its row in its file."""
    stems = stems or [f"scan{index}" for index in range(len(label_lists))]
    files = {
        Path(f"{stem}.mrk.json"): Landmarks(labels, np.indices((len(labels), 3))[0])
        for stem, labels in zip(stems, map(str.split, label_lists), strict=True)
    }
    found, points, _ = match_by_name(files, names and names.split())
    return " ".join(found), points[..., 0]


@pytest.mark.parametrize(
    ("first", "second", "names", "rows_of_second"),
    [
        ("a b", "b a", "a b", [1, 0]),
        ("A_Skull-1 A_Skull-2", "B_Skull-2 B_Skull-1", "1 2", [1, 0]),
        ("F-1 F-2", "F-2", "F-1 F-2", [NAN, 0]),
        ("A-1 nasion", "Nasion 1", "1 nasion", [1, 0]),
        ("L-1 R-1", "R-1", "L-1 R-1", [NAN, 0]),
        ("01 02", "2.0 1.0", "01 02", [1, 0]),
        ("Me ME", "ME", "Me ME", [NAN, 0]),
        ("A_L-1 A_R-1", "B_R-1 B_L-1", "L-1 R-1", [1, 0]),
        ("fixed_A-1 curve_A-1", "curve_B-1 fixed_B-1", "fixed-1 curve-1", [1, 0]),
        ("A-1 A_curve-1", "B_curve-1 B-1", "1 curve-1", [1, 0]),
        ("A_fixed-1 A_curve-1", "mouse.2_curve-1", "fixed-1 curve-1", [NAN, 0]),
        (
            "m_1_fixed-1 m_1_arc_1-1 m_1_arc_2-1",
            "m_2_arc_2-1 m_2_arc_1-1",
            "fixed-1 arc_1-1 arc_2-1",
            [NAN, 1, 0],
        ),
        ("A_fixed-1 A_top-1", "B_fixed-1 B_low-1", "fixed-1 top-1 low-1", [0, NAN, 1]),
        ("L1-1 L2-1", "T1-1 T2-1", "L1-1 L2-1 T1-1 T2-1", [NAN, NAN, 0, 1]),
        ("left_ear", "right_ear", "left_ear right_ear", [NAN, 0]),
        ("a_b-1 a.b-1", "a.b-1", "a_b-1 a.b-1", [NAN, 0]),
    ],
)
def test_points_are_matched_by_name(first, second, names, rows_of_second):
    found, rows = match([first, second])
    assert found == names
    np.testing.assert_array_equal(rows[1], rows_of_second)


@pytest.mark.parametrize("stems", [None, ["A", "B", "C"], ["A", "second", "c"]])
def test_each_specimens_lists_are_the_same_lists(stems):
    lists = [f"{s}_fixed-1 {s}_fixed-2 {s}_curve-1 {s}_curve-2" for s in "ABC"]
    found, rows = match(lists, stems)
    assert found == "fixed-1 fixed-2 curve-1 curve-2"
    assert rows.tolist() == [[0, 1, 2, 3]] * 3


@pytest.mark.parametrize("names", ["curve-1 fixed-1", "A_curve-1 A_fixed-1"])
def test_a_models_names_fit_a_new_specimens_lists(names):
    found, rows = match(["D_fixed-1 D_curve-1", "E_curve-1"], names=names)
    assert found == names
    np.testing.assert_array_equal(rows, [[1, 0], [0, NAN]])


def test_a_files_own_name_is_no_part_of_a_label():
    found, rows = match(["S1_nasion 1 S1_arc-1", "S2_arc-1 1 S2_nasion"], ["S1", "S2"])
    assert (found, rows[1].tolist()) == ("nasion 1 arc-1", [2, 1, 0])
    found, rows = match(["left_ear left_eye", "left_ear ear"], ["left", "other"])
    assert found == "left_ear left_eye ear"
