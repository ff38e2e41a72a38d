import pytest

from keras_landmarks._reports.page import without_folders


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("{top}/my data/a.png is 2 mm/px / odd.", "a.png is 2 mm/px / odd."),
        ("{top}/my data/val/a.png: no mask in {top}/my data/val.", "val/a.png: no mask in val."),
        ("my data/val/a.png and '{top}/b.png' differ", "val/a.png and 'b.png' differ"),
        ("{top}/my data mixes (../{name}/my data/a.png)", "my data mixes (a.png)"),
    ],
)
def test_paths_keep_only_what_lies_below_the_data(message, shown, tmp_path, monkeypatch):
    (tmp_path / "my data" / "val").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    message = message.format(top=tmp_path, name=tmp_path.name)
    assert without_folders(message, tmp_path / "my data") == shown
