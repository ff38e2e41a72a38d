"""Writes the fixtures that are missing, and never one that exists.

python -m tests.frozen.add_fixtures
"""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from keras_landmarks._environment import prepare_tensorflow

prepare_tensorflow()

import keras  # noqa: E402
import numpy as np  # noqa: E402

import keras_landmarks  # noqa: E402
from keras_landmarks._runtimes.keras_model import KerasRuntime  # noqa: E402
from keras_landmarks._tasks.landmarks.locating import model_inputs  # noqa: E402
from keras_landmarks._tasks.registry import TASKS  # noqa: E402
from keras_landmarks.io import Video, read_rgb, read_scan  # noqa: E402
from tests.drawn_objects import write_objects  # noqa: E402
from tests.drawn_specimens import draw_specimen, write_specimens  # noqa: E402
from tests.footage import write_sleap  # noqa: E402
from tests.frozen.small_models import SINCE_FORMAT_2, SMALL_MODELS  # noqa: E402
from tests.layer_check import assert_same  # noqa: E402
from tests.tiny_runs import write_task  # noqa: E402

FOLDER = Path(__file__).with_name("format_1")
CHECKSUMS = Path(__file__).with_name("checksums.txt")
# An untrained search is all near ties, which another CPU would settle otherwise.
LANDMARKS_SETTINGS = {
    "training.steps": 600,
    "training.batch_size": 6,
    "training.learning_rate": 0.01,
    **{f"{stage}.widths": [8, 16] for stage in ("coarse", "fine")},
    **{f"{stage}.blocks": [0, 1] for stage in ("coarse", "fine")},
    "coarse.crop_size": 24,
}
PHOTOGRAPHS_RECIPE = """task = "landmarks"
data.path = "photographs"
training = { steps = 1500, batch_size = 12, coarse_batch_size = 8, held_back = 0.25 }
coarse = { across = 32, crop_size = 40, radius = 7.0, widths = [12, 24, 32], blocks = [0, 0, 1] }
fine = { across = 80, crop_size = 20, radius = 6.0, widths = [12, 24], blocks = [0, 1] }
"""
INSTANCES_RECIPE = """task = "pixels"
data = { path = "instances", masks = "instances" }
training = { steps = 300 }
model = { kind = "instances", widths = [8, 12], crop_size = 40 }
"""
PROJECT_RECIPE = """task = "pose"
data.path = "project"
training = { steps = 500, batch_size = 6, learning_rate = 0.02 }
model = { widths = [16, 24], width = 24, label_offset = true }
"""
MAY_BE_ZERO = ("classes", "scores", "found")


def write_expected(model, inputs, path):
    runtime, weights = KerasRuntime(model), model.get_weights()
    outputs = runtime(inputs)
    assert all(np.any(x) for name, x in outputs.items() if name not in MAY_BE_ZERO), path
    # Outputs that rounding can tip would differ on another CPU.
    rng = np.random.default_rng(0)
    for _ in range(3):
        model.set_weights([x * rng.normal(1, 1e-6, x.shape) for x in weights])
        assert_same(runtime(inputs), outputs, atol=1e-3, where=str(path))
    model.set_weights(weights)
    arrays = {f"input/{name}": value for name, value in inputs.items()}
    np.savez_compressed(path, **arrays, **{f"output/{name}": x for name, x in outputs.items()})


def add_model(name, folder):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model, inputs = (SMALL_MODELS | SINCE_FORMAT_2)[name](rng)
    # Fresh biases and statistics are all alike, and would hide two weights that changed places.
    model.set_weights([x + rng.uniform(-0.05, 0.05, x.shape) for x in model.get_weights()])
    model.save(folder / "model.keras")
    write_expected(model, inputs, folder / "expected.npz")


def add_run(task, folder):
    """A recipe, its data, its run, results of `predict`, and for pixels both exports."""
    os.chdir(folder)
    recipe = write_task(Path(), task)
    settings = LANDMARKS_SETTINGS if task == "landmarks" else {}
    keras_landmarks.train(recipe, "run", settings=settings)

    source = next(p for p in sorted(Path(task).rglob("*")) if p.suffix in (".gz", ".png", ".tif"))
    keras_landmarks.predict("run", source, "results")
    model = keras_landmarks.load("run")
    if task == "landmarks":
        inputs = model_inputs(read_scan(source))
    else:
        inputs = {"images": read_rgb(source)[None, ..., : model.inputs[0].shape[-1]]}
    if task == "pose":
        # Twenty steps teach no detection, so only the weights are compared.
        np.savez_compressed("weights.npz", *model.get_weights())
    else:
        write_expected(model, inputs, "expected.npz")
    if task == "pixels":
        keras_landmarks.export(model, "saved_model", format="saved_model")
        keras_landmarks.export(model, "model.tflite", format="tflite")


def add_photographs(name, folder):
    """Like `add_run`, for the landmarks task's other model."""
    os.chdir(folder)
    write_specimens(Path(name), range(16), size=(72, 96))
    Path(f"{name}.toml").write_text(PHOTOGRAPHS_RECIPE)
    keras_landmarks.train(f"{name}.toml", "run")
    keras_landmarks.predict("run", f"{name}/fish0.png", "results")
    image, _ = draw_specimen(100, degrees=70, mirrored=True)
    write_expected(keras_landmarks.load("run"), {"images": image[None]}, "expected.npz")


def add_instances(name, folder):
    """Like `add_run`, for the pixels task's other model, and with an ONNX export."""
    os.chdir(folder)
    write_objects(Path(name), range(6), size=(48, 56))
    Path(f"{name}.toml").write_text(INSTANCES_RECIPE)
    keras_landmarks.train(f"{name}.toml", "run")
    keras_landmarks.predict("run", f"{name}/images/0.png", "results")
    inputs = {"images": read_rgb(f"{name}/images/0.png")[None]}
    write_expected(keras_landmarks.load("run"), inputs, "expected.npz")
    keras_landmarks.export("run", "model.onnx")


def add_project(name, folder):
    """Like `add_run`, for a SLEAP project, and with the results of its video."""
    os.chdir(folder)
    Path(name).mkdir()
    write_sleap(Path(name), count=14)
    Path(f"{name}.toml").write_text(PROJECT_RECIPE)
    keras_landmarks.train(f"{name}.toml", "run")
    keras_landmarks.predict("run", f"{name}/clip.mp4", "results")
    inputs = {"images": Video(f"{name}/clip.mp4").read(0)[None]}
    write_expected(keras_landmarks.load("run"), inputs, "expected.npz")


def add_checkpoint(task, folder):
    """A checkpoint of format 2, of the stored run, one step further."""
    with tempfile.TemporaryDirectory() as temporary:
        run = shutil.copytree(FOLDER / "runs" / task, Path(temporary) / task) / "run"
        (run / "metrics.json").unlink()
        keras_landmarks.train(output=run, resume=True, settings={"training.steps": 21})
        shutil.copy(run / "checkpoint.npz", folder)


def main():
    jobs = [(FOLDER / "models" / name, add_model) for name in SMALL_MODELS]
    jobs += [(FOLDER / "runs" / task, add_run) for task in TASKS]
    jobs += [(FOLDER.with_name("format_2") / "checkpoints" / "pixels", add_checkpoint)]
    jobs += [(FOLDER.with_name("format_2") / "runs" / "photographs", add_photographs)]
    jobs += [(FOLDER.with_name("format_2") / "runs" / "instances", add_instances)]
    jobs += [(FOLDER.with_name("format_2") / "runs" / "project", add_project)]
    jobs += [(FOLDER.with_name("format_2") / "models" / x, add_model) for x in SINCE_FORMAT_2]
    for folder, add in jobs:
        if folder.exists():
            continue
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            (staged := Path(temporary) / folder.name).mkdir()
            add(folder.name, staged)
            staged.rename(folder)
        with CHECKSUMS.open("a") as checksums:
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                name = file.relative_to(CHECKSUMS.parent).as_posix()
                print(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {name}", file=checksums)


if __name__ == "__main__":
    main()
