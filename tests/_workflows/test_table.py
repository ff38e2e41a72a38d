import csv
import os

import numpy as np
import pytest
from click.testing import CliRunner

from keras_landmarks._cli import cli
from keras_landmarks._cli.commands import table as command
from keras_landmarks._errors import InputError
from keras_landmarks._workflows.table import table
from keras_landmarks.io import Landmarks, write_landmarks


@pytest.fixture
def folder(tmp_path):
    write_landmarks(tmp_path / "A.1.mrk.json", Landmarks(["A-1", "A-2"], [[1, 2, 3], [4, 5, -6.5]]))
    write_landmarks(tmp_path / "=B.fcsv", Landmarks(["B-1", "B-2"], [[7, 8, 9], [np.nan] * 3]))
    (tmp_path / "C.csv").write_text("label,x,y,z\nC-2,1,1,1\nC-1,2,2,2\n")
    (tmp_path / "weights.csv").write_text("specimen,grams\nA.1,20\n")
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*says that it is LPS")
def test_csv_has_a_row_a_specimen(folder):
    arguments = [str(folder), "--output", str(folder / "all.csv"), "--coordinate-system", "ras"]
    assert CliRunner().invoke(command, arguments).exit_code == 0
    assert list(csv.reader((folder / "all.csv").read_text().splitlines())) == [
        ["specimen", "1_x", "1_y", "1_z", "2_x", "2_y", "2_z"],
        ["'=B", "7.0", "8.0", "9.0", "", "", ""],
        ["A.1", "1.0", "2.0", "3.0", "4.0", "5.0", "-6.5"],
        ["C", "-2.0", "-2.0", "2.0", "-1.0", "-1.0", "1.0"],
    ]


def test_tps_follows_corrections_and_ignores_an_earlier_table(folder):
    (folder / "C.csv").unlink()
    table(folder, folder / "all.csv")
    write_landmarks(folder / "A.1.mrk.json", Landmarks(["A-1", "A-2"], [[1, 2, 3], [0, 0, 0.25]]))
    assert table(folder, folder / "all.tps").read_text().splitlines() == [
        *["LM3=2", "7.0 8.0 9.0", "NA NA NA", "SCALE=1", "ID=_B"],
        *["LM3=2", "1.0 2.0 3.0", "0.0 0.0 0.25", "SCALE=1", "ID=A.1"],
    ]


def test_a_name_cannot_hide_the_scale_from_geomorph(tmp_path):
    write_landmarks(tmp_path / "RESCALED_LM=2.mrk.json", Landmarks(["a"], [[1, 2, 3]]))
    lines = table(tmp_path, tmp_path / "all.tps").read_text().splitlines()
    assert next(line for line in lines if "SCALE" in line) == "SCALE=1"
    assert not any("LM=" in line for line in lines)


@pytest.mark.parametrize(
    ("output", "cause"),
    [("all.csv", "C.csv does not say"), ("weights.csv", "already exists"), ("a.xls", ".tps")],
)
def test_a_fault_writes_nothing(folder, output, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=cause):
        table(folder, folder / output)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("output", ["all.csv", "all.tps"])
def test_brackets_and_a_latin_1_name(tmp_path, output):
    name = os.fsdecode(b"Sch\xe4del")
    folder = tmp_path / "study [2024]" / name
    write_landmarks(folder / f"{name}.fcsv", Landmarks(["a:b:c", "d"], [[1, 2, 3], [np.nan] * 3]))
    done = CliRunner().invoke(cli, ["table", str(folder), "--output", str(folder / output)])
    assert done.exit_code == 0, done.output
    text = (folder / output).read_text()
    assert "Sch\\xe4del" in text
    assert "a:b:c" in text + done.output
    assert "study" not in text


@pytest.mark.parametrize("output", ["all.csv", "all.tps"])
def test_a_table_that_appears_meanwhile_is_kept(folder, output, monkeypatch):
    (folder / "C.csv").unlink()
    # The folder's other table gets its note while the points are read.
    monkeypatch.setattr(
        "keras_landmarks.io.points_folder.note", lambda _: (folder / output).write_text("theirs")
    )
    with pytest.raises(InputError, match="already exists"):
        table(folder, folder / output)
    assert (folder / output).read_text() == "theirs"


def test_a_read_only_folder_is_named_before_anything_is_read(tmp_path, read_only):
    with pytest.raises(InputError, match=f"Cannot write in {read_only}"):
        table(tmp_path / "absent", read_only / "all.csv")


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no points"):
        table(tmp_path, tmp_path / "all.csv")
