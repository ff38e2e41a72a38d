import pytest

from keras_landmarks import InputError
from keras_landmarks._training.recipes import read_recipe, write_recipe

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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "stepz = 3", "training.stepz: there is no such setting"),
        (CLEAN + "learning_rate = 0,5", "not valid TOML"),
        (CLEAN.replace("7", "-1"), "training.steps"),
        (CLEAN.replace("landmarks", "faces"), "task must be one of"),
        ("format = 99\n" + CLEAN, "newer keras-landmarks"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml.*{message}"):
        read_recipe(tmp_path / "a.toml", {})
