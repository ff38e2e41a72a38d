import os
import shutil

import pytest

from keras_landmarks import InputError
from keras_landmarks._training.recipes import make_recipe, read_recipe, write_recipe

CLEAN = 'task = "landmarks"\n[data]\npath = "scans"\n[training]\nsteps = 7\n'


def test_paths_are_relative_to_the_recipe_and_settings_win(tmp_path):
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode())
    recipe = read_recipe(tmp_path / "a.toml", {"fine.crop_size": 16})
    assert (recipe.data.path, recipe.training.steps, recipe.fine.crop_size) == (
        tmp_path / "scans",
        7,
        16,
    )
    write_recipe(tmp_path / "elsewhere" / "b.toml", recipe)
    assert read_recipe(tmp_path / "elsewhere" / "b.toml", {}) == recipe


@pytest.mark.parametrize("name", ["scans", "100%41 [2024]", os.fsdecode(b"Sch\xe4del%41"), "a\tb"])
def test_a_written_recipe_moves_with_its_data_and_its_start(name, tmp_path):
    old, new = tmp_path / "old", tmp_path / "deeper" / "new"
    (tmp_path / "disk").mkdir()
    (old / name).mkdir(parents=True)
    (old / name / "m.keras").touch()
    (old / "link").symlink_to(tmp_path / "disk")
    content = {"task": "landmarks", "data": {"path": old / name, "points": old / "link"}}
    recipe = make_recipe(content, {"training.start": str(old / name / "m.keras")}, "")
    write_recipe(old / "run" / "recipe.toml", recipe)
    shutil.move(old, new)
    recipe = read_recipe(new / "run" / "recipe.toml", {})
    assert (recipe.data.path, recipe.data.points) == (new / name, new / "link")
    assert recipe.training.start == str(new / name / "m.keras")


def test_letter_case_and_backslashes_give_the_same_recipe(tmp_path):
    clean = CLEAN.replace("scans", "a/b") + 'optimizer = "adamw"\nheld_back = 0\nstart = "m.keras"'
    typed = "Task = 'Landmarks'\n[DATA]\nPath = 'a\\b'\n[Training]\nSTEPS = 7\nHeld_Back = 0\n"
    (tmp_path / "m.keras").touch()
    (tmp_path / "a.toml").write_text(clean)
    (tmp_path / "b.toml").write_text(typed + "optimizer = 'AdamW'\nstart = '.\\m.keras'")
    recipe = read_recipe(tmp_path / "b.toml", {})
    assert recipe == read_recipe(tmp_path / "a.toml", {})
    assert recipe.training.start == str(tmp_path / "m.keras")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "stepz = 3", "training.stepz: there is no such setting"),
        (CLEAN + "learning_rate = 0,5", "not valid TOML.*line 6"),
        (CLEAN + "held-back = 0", "training.held-back: there is no such setting"),
        (CLEAN.replace('"scans"', '"C:\\Users"'), "not valid TOML.*line 3"),
        (CLEAN.replace('"scans"', "\u201cscans\u201d"), "not valid TOML.*line 3"),
        (CLEAN.replace("7", "7.000"), "training.steps.*without a point"),
        (CLEAN.replace("7", "true"), "training.steps.*not true"),
        (CLEAN + "Steps = 8", "steps twice"),
        (CLEAN.replace("7", "-1"), "training.steps"),
        (CLEAN.replace("landmarks", "faces"), "task must be one of"),
        ("format = 99\n" + CLEAN, "format 99"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"a.toml.*{message}"):
        read_recipe(tmp_path / "a.toml", {})
