"""Where `export` and `densify` write: any folder, a full one, and one that others write in too."""

import errno
import signal
from contextlib import contextmanager

import keras
import pytest

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.verify import compare
from keras_landmarks._files import SCRATCH_PREFIX
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.layers import YoloPoseNMS
from tests.phantom_run import run_cli


def classifier(units=2):
    stack = [keras.layers.Flatten(), keras.layers.Dense(units, "softmax")]
    return keras.Sequential([keras.Input((3, 3, 2), dtype="uint8"), *stack])


@pytest.mark.parametrize("name", ["study [2024]", "Sch\udce4del"])
def test_any_name_will_do_and_none_is_written_into_the_files(name, tmp_path):
    (folder := tmp_path / name).mkdir()
    classifier().save(folder / f"{name}.keras")
    dense = folder / f"{name} dense.keras"
    said = run_cli("densify", folder / f"{name}.keras", "--output", dense).stdout
    assert said == f"Wrote {dense}\n".replace("\udce4", r"\xe4")
    for kind, output in [("saved_model", folder / name), ("tflite", folder / f"{name}.tflite")]:
        assert run_cli("export", dense, "--format", kind, "--output", output).exit_code == 0
        task, predictor = open_predictor(output)
        assert predictor(task.probe(predictor))["probabilities"].shape[-1] == 2
    files = [path for path in folder.rglob("*") if path.is_file()]
    for private in [tmp_path.name, keras_landmarks.__path__[0]]:
        assert [file for file in files if private.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("taken", ["model", "model.tflite", "model.decoder.tflite"])
def test_what_another_export_wrote_meanwhile_is_kept(taken, monkeypatch, tmp_path):
    theirs = tmp_path / taken / "saved_model.pb" if taken == "model" else tmp_path / taken
    timed = compare.timed

    def overtaken(*arguments):
        theirs.parent.mkdir(exist_ok=True)
        theirs.write_text("theirs")
        return timed(*arguments)

    monkeypatch.setattr(compare, "timed", overtaken)
    monkeypatch.setattr("keras_landmarks._export.verify.undecoded.check_network", lambda *_: 0)
    raw = keras.Input((8, 4), batch_size=1, name="raw")
    detector = keras.Model(raw, YoloPoseNMS(1)(keras.layers.Rescaling(2.0)(raw)))
    with pytest.raises(InputError, match=f"{taken} already exists"):
        if taken == "model":
            keras_landmarks.export(classifier(), tmp_path / "model")
        else:
            keras_landmarks.export(detector, tmp_path / "model.tflite", static=True)
    assert [path.name for path in tmp_path.iterdir()] == [taken]
    assert theirs.read_text() == "theirs"


def test_nor_does_densify_replace_what_appeared_meanwhile(monkeypatch, tmp_path):
    def overtaken(model, path):
        for file in (path, tmp_path / "dense.keras"):
            file.write_text(file.parent.name)

    monkeypatch.setattr(keras.Model, "save", overtaken)
    with pytest.raises(InputError, match="already exists"):
        keras_landmarks.densify(classifier(), tmp_path / "dense.keras")
    assert (tmp_path / "dense.keras").read_text() == tmp_path.name


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["model", "model.tflite"])
def test_a_full_disk_is_one_error_and_a_killed_export_is_cleared(name, tmp_path):
    (tmp_path / f"{SCRATCH_PREFIX}killed" / name).mkdir(parents=True)
    model = classifier(units=100_000)
    with pytest.raises(OSError) as caught, files_of_at_most(5_000_000):
        keras_landmarks.export(model, tmp_path / name)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / name))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [keras_landmarks.export, keras_landmarks.densify])
def test_a_read_only_folder_is_named_before_the_model_is_looked_for(write, read_only):
    name = "dense.keras" if write is keras_landmarks.densify else "model"
    with pytest.raises(InputError, match=f"Cannot write in {read_only}"):
        write("no such model", read_only / name)
