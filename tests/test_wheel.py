import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_one_typed_package_that_finds_its_zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(installed := tmp_path / "installed")
    assert [x.name for x in installed.iterdir() if x.suffix != ".dist-info"] == ["keras_landmarks"]
    assert (installed / "keras_landmarks" / "py.typed").exists()

    program = "from keras_landmarks._workflows import zoo; print(*zoo.zoo_folders().values())"
    folders = subprocess.check_output(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(installed)},
    ).decode()
    entries = sorted(installed.glob("*/*/*/model.keras"))
    assert [entry.parent.name for entry in entries] == [
        "bee_pose",
        "mouse_skull",
        "nuclei",
        "nuclei_instances",
    ]
    assert all(str(entry.parent) in folders for entry in entries)
