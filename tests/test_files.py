import errno
import os
import re
from pathlib import Path

import pytest

from keras_landmarks import InputError
from keras_landmarks._files import SCRATCH_PREFIX, prepare_output, require_writable, written_whole


def make_file(path, text):
    path.write_text(text)


def make_folder(path, text):
    path.mkdir()
    (path / "part").write_text(text)


@pytest.mark.parametrize("make", [make_file, make_folder])
@pytest.mark.parametrize("has_links", [True, False])
def test_of_two_writers_of_one_new_path_the_slower_is_told(tmp_path, monkeypatch, make, has_links):
    def no_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", no_link)
    # As if the faster one arrived just after the slower one had looked.
    looks = iter([False, False, True])
    monkeypatch.setattr(os.path, "lexists", lambda _: next(looks))
    path = tmp_path / "model"
    with pytest.raises(InputError, match="exists"), written_whole(path, replace=False) as slower:
        make(slower, "slower")
        with written_whole(path, replace=False) as faster:
            make(faster, "faster")
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["faster"]


def test_a_folder_that_cannot_be_written_is_named(tmp_path, read_only):
    require_writable(tmp_path / "new" / "deep")
    assert list(tmp_path.iterdir()) == [read_only]
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is not a folder"):
        require_writable(tmp_path / "file" / "below")
    with pytest.raises(InputError, match=re.escape(f"{read_only / 'new'}: Read-only")):
        require_writable(read_only / "new")


def test_what_a_killed_writer_left_is_cleared_and_a_living_one_is_spared(tmp_path):
    make_folder(tmp_path / f"{SCRATCH_PREFIX}killed", "half")
    with written_whole(tmp_path / "a") as living:
        make_file(living, "whole")
        prepare_output(tmp_path / "b")
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
