import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_landmarks import table
from keras_landmarks.io import Landmarks, read_landmarks, write_landmarks
from keras_landmarks.io.points.cells import is_number
from keras_landmarks.io.points.csv_text import as_text_cell, csv_text, from_text_cell

NAMES = ["a;=1+1;", "b\r=2+2", "c,@SUM(1)", 'd\t"+3+3"', "e|-4-4", " =5", "f\n=6", "g; =7"]


def formulas(text):
    """The cells that a spreadsheet would run, under each separator."""
    cells = [
        cell.strip(' "')
        for separator in ",;\t|"
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        for cell in row
    ]
    return [cell for cell in cells if cell.startswith(tuple("=+-@")) and not is_number(cell)]


@pytest.mark.parametrize("suffix", [".csv", ".fcsv"])
def test_names_stay_text_in_points_files(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_landmarks(path, Landmarks(NAMES, np.ones((len(NAMES), 3))), descriptions=NAMES)
    assert formulas(path.read_bytes().decode()) == []
    found = read_landmarks(path).names
    assert [name.split() for name in found] == [name.split() for name in NAMES]


@pytest.mark.parametrize("output", ["all.csv", "all.tps"])
def test_names_stay_text_in_tables(tmp_path, output):
    for stem in NAMES:
        write_landmarks(tmp_path / f"{stem}.mrk.json", Landmarks(NAMES, np.indices((8, 3))[0]))
    assert formulas(table(tmp_path, tmp_path / output).read_bytes().decode()) == []


@settings(max_examples=300)
@given(st.lists(st.text("a=+@'\",;|\t\r\n ", max_size=6), min_size=2, max_size=3))
def test_any_text_is_harmless_and_comes_back(cells):
    text = csv_text([cells])
    assert formulas(text) == []
    (row,) = csv.reader(io.StringIO(text, newline=""))
    assert list(map(from_text_cell, row)) == cells


@pytest.mark.parametrize("name", ["Skull-1", "left - upper", "a, b; c", "-1.5", "L5'", "a=b"])
def test_ordinary_text_is_untouched(name):
    assert as_text_cell(name) == name
