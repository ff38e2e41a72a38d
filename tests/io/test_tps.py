"""TPS files as people save them (cases 51 and 52)."""

import numpy as np
import pytest
from PIL import Image

from keras_landmarks import InputError
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks.io import TpsRecord, read_tps, write_tps
from keras_landmarks.io.points.tps import tps_affine
from keras_landmarks.io.tps_folders import ImageFinder, find_tps, labelled_entries, read_entries

CLEAN = "LM=2\n10.5 20\n30 40.25\nIMAGE=a.jpg\nID=0\nSCALE=0.05\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.tps"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def test_y_counts_up_from_the_bottom_edge_and_the_scale_is_not_applied(saved):
    (record,) = read_tps(path := saved("LM=1\n10 20\nIMAGE=a.jpg\nSCALE=0.05"))
    # 80 pixels from the top edge is between the centres of rows 79 and 80.
    assert record.indices(100).tolist() == [[79.5, 9.5]]
    back = index_to_mm(record.indices(100), tps_affine(100))
    write_tps(path, [TpsRecord(back, image="a.jpg", scale=record.scale)])
    assert path.read_bytes() == b"LM=1\r\n10 20\r\nSCALE=0.05\r\nIMAGE=a.jpg\r\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.lower(),
        CLEAN.replace("\n", "\r\n") + "\x1a",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n").replace("=", " = "),
        "\ufeffWings, spring\n" + CLEAN + "COMMENT=LM=3 was hard\nVARIABLES=sex=f",
        "LM=2\n10,5 20,0\n30,00 40,25\nIMAGE=a.jpg\nSCALE=0,05",
        "LM=2;\n10,5;20\n30;40,25\nIMAGE=a.jpg;\nSCALE=0,05;",
        "LM=2,\n10.5,20\n30, 40.25\nIMAGE=a.jpg,\nSCALE=5e-2,",
        '"LM=2"\t\n10.5\t20\n3E1\t40.25\n"IMAGE=a.jpg"\nSCALE=.05',
    ],
)
def test_other_ways_of_saving_give_the_same_record(saved, text):
    (record,) = read_tps(saved(text))
    assert record.points.tolist() == [[10.5, 20], [30, 40.25]]
    assert (record.image, record.scale) == ("a.jpg", 0.05)


@pytest.mark.parametrize("line", ["-1 -1", "-1.00000 -1,0", "NA NA", "NA", "nan NaN", "-999 -999"])
def test_a_missing_point_is_nan_and_is_written_for_tpsdig(saved, line):
    (record,) = read_tps(path := saved(f"LM=2\n{line}\n-1 5\n"))
    np.testing.assert_equal(record.points, [[np.nan, np.nan], [-1, 5]])
    write_tps(path, [record])
    assert path.read_text().splitlines() == ["LM=2", "-1 -1", "-1 5"]


def test_curves_are_kept_and_outlines_are_not(saved):
    curves = "CURVES=2\nPOINTS=2\n1 2\n3 4\nPOINTS=1\n5 6\n"
    path = saved(f"LM=1\n7 8\n{curves}OUTLINES=1\nPOINTS=1\n9 9\nIMAGE=a.jpg\nLM=0\nIMAGE=b.jpg")
    with pytest.warns(UserWarning, match="outlines are left out"):
        first, unlabelled = read_tps(path)
    assert first.points.tolist() == [[7, 8], [1, 2], [3, 4], [5, 6]]
    assert unlabelled.points.shape == (0, 2)
    write_tps(path, [first])
    assert path.read_text() == f"LM=1\n7 8\n{curves}IMAGE=a.jpg\n"
    assert labelled_entries(read_entries(path))[0] == ["1", "curve1_1", "curve1_2", "curve2_1"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no TPS record"),
        ("LM=3\n1 2\n3 4\nIMAGE=a.jpg", "line 1: LM=3, but 2 points"),
        ("LM=1\n1 2\n3 4", "LM=1, but 2 points"),
        ("LM=1\n1 2 3", "line 2: expected x and y"),
        ("LM=1\n1,5,2,5", "expected x and y"),
        ("LM=1\n1,234.5 20", "expected x and y"),
        ("LM=1\n1e999 2", "expected x and y"),
        ("LM=x", "whole number"),
        ("LM=99999999", "at most 100,000"),
        ("LM3=1\n1 2 3", "3D points"),
        ("IMAGE=a.jpg\nLM=1\n1 2\nIMAGE=b.jpg\nLM=1\n1 2", "must begin with LM="),
        ("LM=1\n1 2\nIMAGE=a.jpg\n3 4\nID=1", "Is LM= lost"),
        ("LM=0\nIMAGE=a.jpg\nIMAGE=b.jpg", "a second IMAGE="),
        ("LM=0\nCURVES=2\nPOINTS=1\n1 2", "CURVES=2, but 1 follow"),
        ("LM=1\n1 2\nSCALE=-3", "positive number"),
    ],
)
def test_what_is_ambiguous_is_named(saved, text, cause):
    with pytest.raises(InputError, match=f"a.tps.*{cause}"):
        read_tps(saved(text))


def test_records_must_agree_in_their_points(saved):
    one, two = "LM=1\n1 2\nIMAGE=a.jpg\n", "LM=2\n1 2\n3 4\nIMAGE=b.jpg\n"
    with pytest.raises(InputError, match=r"record 3 \(b\) has 2 landmarks, and most have 1"):
        labelled_entries(read_entries(saved(one + one.replace("a.", "c.") + two)))
    assert len(labelled_entries(read_entries(saved(one + one)))[1]) == 1
    uneven = "LM=1\n1 2\nCURVES=1\nPOINTS=1\n1 1\nLM=1\n1 3\nCURVES=1\nPOINTS=2\n1 1\n2 2"
    with pytest.warns(UserWarning, match="curves are left out"):
        assert labelled_entries(read_entries(saved(uneven)))[0] == ["1"]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        (r"IMAGE=C:\old\place\a.JPG", "a.jpg"),
        ("IMAGE=/home/old/B.png", "left/b.png"),
        (r"IMAGE=D:\right\c.png", "right/c.png"),
        (r"IMAGE=left\c.png", "left/c.png"),
        ("IMAGE=b", "left/b.png"),
        ("ID=7", "a.jpg"),
        ("IMAGE=a.tif", None),
    ],
)
def test_a_photograph_is_found_wherever_it_once_was(saved, tmp_path, line, found):
    for name in ("a.jpg", "left/b.png", "left/c.png", "right/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / name)
    finder = ImageFinder(tmp_path)
    assert finder.find(*read_entries(saved(f"LM=0\n{line}"))) == (found and tmp_path / found)
    with pytest.raises(InputError, match="fits two photographs"):
        finder.find(*read_entries(saved("LM=0\nIMAGE=c.png")))


def test_a_table_of_3d_points_is_not_taken_for_photographs(saved, tmp_path):
    saved("LM3=1\n1 2 3\n", "table.tps")
    assert find_tps(tmp_path) == []
    assert [saved(CLEAN, "b.TPS")] == find_tps(tmp_path)
