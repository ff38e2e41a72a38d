"""What commands leave in their folders and on the terminal, with stand-ins for the models."""

import html
import json
import os
import shutil
import warnings

import pytest
import SimpleITK as sitk
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.pixels.task import PixelTask
from keras_landmarks._tasks.pose.task import PoseTask
from keras_landmarks._workflows import evaluate, predict
from keras_landmarks._workflows.ledger import Ledger, digest, options_text
from tests.phantom_run import run_cli
from tests.pose_data import write_coco
from tests.snapshots import before_each_rename
from tests.tasks import LANDMARKS
from tests.tiny_runs import FIRST_RELEASE, OnePose, write_squares

MODEL = FIRST_RELEASE / "pixels" / "run"
LATIN_1 = os.fsdecode(b"Sch\xe4del")


class Doubtful(PoseTask):
    """Warns twice about each image, as a reader does that opens it twice."""

    def predict(self, predictor, source, folder, data):
        for _ in range(2):
            warnings.warn(f"{source} looks odd.", stacklevel=1)
            note("The model is a stand-in.")
        return super().predict(predictor, source, folder, data)


class Copying(PixelTask):
    """Its results are images that it could read again."""

    def find_inputs(self, path):
        return sorted(path.glob("*.png")) if path.is_dir() else [path]

    def predict(self, predictor, source, folder, data):
        for name in self.result_names(source.stem):
            shutil.copy(source, folder / name)
        return []


@pytest.fixture
def use(monkeypatch):
    def use(task):
        monkeypatch.setattr(predict, "open_predictor", lambda _: (task, OnePose()))

    return use


@pytest.fixture
def images(tmp_path):
    folder = tmp_path / "study [2024]" / "patient Smith"
    folder.mkdir(parents=True)
    paths = [folder / f"{stem}.png" for stem in ("a:b:c", LATIN_1)]
    for shade, path in enumerate(paths):
        Image.new("RGB", (32, 32), (shade, 90, 90)).save(path)
    return paths


def latest_report(folder):
    reports = sorted(folder.glob("report*.html"), key=lambda path: len(path.name))
    return html.unescape(reports[-1].read_text())


def test_each_warning_is_shown_once_and_reported_once_without_its_folders(use, images, tmp_path):
    use(Doubtful())
    (images[0].parent / "cut.png").write_bytes(images[0].read_bytes()[:40])
    result = run_cli("predict", MODEL, images[0].parent, "--output", tmp_path / "out")
    assert result.exit_code == 1
    report = latest_report(tmp_path / "out")
    for text in (result.output, report):
        for remark in ("a:b:c.png looks odd", r"Sch\xe4del.png looks odd", "is a stand-in"):
            assert text.count(remark) == 1
    assert "error: cut.png" in report
    for file in (tmp_path / "out").iterdir():
        assert not any(word in file.read_bytes() for word in (b"Smith", b"study", b"pytest"))


@pytest.mark.filterwarnings("ignore:.*looks odd")
def test_the_report_after_a_kill_has_the_earlier_warnings(use, images, tmp_path):
    use(Doubtful())
    with before_each_rename(tmp_path / "out") as copies:
        keras_landmarks.predict(MODEL, images, tmp_path / "out")
    assert len(copies) == 6
    for _, copy in copies:
        for _ in range(2):
            keras_landmarks.predict(MODEL, images, copy)
        assert len(list(copy.glob("*.html"))) == 1
        assert latest_report(copy).count("looks odd") == 2


def test_a_fault_that_every_input_meets_is_one_message(use, images, tmp_path):
    class Misfit(PoseTask):
        def predict(self, *arguments):
            raise InputError("The model needs a flag.")

    use(Misfit())
    result = run_cli("predict", MODEL, *images, "--output", tmp_path / "out")
    assert result.output == "Error: The model needs a flag.\n"
    result = run_cli("predict", MODEL, images[0], "--output", tmp_path / "out")
    assert result.output == f"Error: {images[0]}: The model needs a flag.\n"


def test_a_second_predict_is_refused_at_its_start(use, images, tmp_path):
    class Interrupted(PoseTask):
        def predict(self, *arguments):
            with pytest.raises(InputError, match="Another process is writing in"):
                keras_landmarks.predict("no model", images[1], tmp_path / "out")
            return super().predict(*arguments)

    use(Interrupted())
    for image in images:
        keras_landmarks.predict(MODEL, image, tmp_path / "out")
    assert len(json.loads((tmp_path / "out" / "results.json").read_text())) == 2


def test_a_file_that_appears_while_the_model_runs_is_kept(use, images, tmp_path):
    label = tmp_path / "out" / "a:b:c_labels.png"

    class Overtaken(Copying):
        def predict(self, *arguments):
            label.write_text("drawn by hand")
            return super().predict(*arguments)

    use(Overtaken())
    with pytest.raises(InputError, match="already exists"):
        keras_landmarks.predict(MODEL, images[0], label.parent)
    assert label.read_text() == "drawn by hand"


def test_results_are_never_taken_for_inputs(use, images, tmp_path):
    use(Copying())
    folder = images[0].parent
    results = keras_landmarks.predict(MODEL, folder, folder)
    assert keras_landmarks.predict(MODEL, folder, folder) == results
    assert keras_landmarks.predict(MODEL, sorted(folder.glob("*.png")), folder) == results
    assert len(keras_landmarks.predict(MODEL, folder, tmp_path / "out")) == len(results) == 4


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_changed_voxels_in_a_subfolder_are_a_changed_input(suffix, use, tmp_path, monkeypatch):
    def write_result(task, predictor, source, folder, data):
        (folder / "a.mrk.json").write_text("{}")
        return []

    monkeypatch.setattr(type(LANDMARKS), "predict", write_result)
    use(LANDMARKS)
    header, voxels = tmp_path / f"a{suffix}", tmp_path / "voxels" / "a.raw"
    sitk.WriteImage(sitk.Image(2, 3, 4, sitk.sitkUInt8), header)
    os.renames(tmp_path / "a.raw", voxels)
    header.write_text(header.read_text().replace("a.raw", "voxels/a.raw"))
    for _ in range(2):
        keras_landmarks.predict(MODEL, header, tmp_path / "out")
    voxels.write_bytes(bytes(range(24)))
    with pytest.raises(InputError, match="is in the way"):
        keras_landmarks.predict(MODEL, header, tmp_path / "out")


def test_a_ledger_of_the_first_release_loses_its_folders_when_it_grows(tmp_path):
    ids = write_coco(tmp_path / "private", "val", 1)
    old = {"format": 1, "name": "a.pose.json", "source": r"C:\private\a.png", "model": "m"}
    old["options"] = json.dumps({"image_ids": str(ids)})
    Ledger(tmp_path).path.write_text(json.dumps(old))
    Ledger(tmp_path).record("b.pose.json", source="b.png")
    assert "private" not in Ledger(tmp_path).path.read_text()
    options = options_text({"image_ids": ids})
    assert digest(ids) in options
    assert Ledger(tmp_path).says("a.pose.json", source="a.png", options=options)


@pytest.mark.parametrize("command", ["predict", "evaluate", "train", "demo"])
def test_a_read_only_folder_is_refused_before_any_work(command, read_only, tmp_path, monkeypatch):
    for workflow in (predict, evaluate):
        monkeypatch.delattr(workflow, "open_predictor")
    arguments = {"train": ["train", tmp_path], "demo": ["train"]}.get(command)
    result = run_cli(*arguments or [command, MODEL, tmp_path], "--output", read_only / "out")
    assert result.exit_code == 1
    assert result.output.splitlines() == [
        f"Error: Cannot write in {read_only / 'out'}: Read-only file system. "
        "Choose another --output."
    ]


def test_check_prints_any_name(tmp_path):
    data = tmp_path / "study [2024]" / LATIN_1
    write_squares(data)
    for name in ("a:b:c", "b\r=2+2", "\x1b[2J"):
        shutil.copy(data / "images" / "0.tif", data / "images" / f"{name}.tif")
    result = run_cli("check", data)
    assert result.exit_code == 0
    for shown in ("a:b:c", r"b\r=2+2", r"\x1b[2J"):
        assert rf"study [2024]/Sch\xe4del/images/{shown}.tif" in result.stdout
