"""Computes the same outputs and gradients on any backend.

`python -m tests._backend.answers FOLDER` records TensorFlow's, with their inputs. `test_answers.py`
compares another backend with them, when KERAS_LANDMARKS_ANSWERS names that folder.
"""

import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np

import keras_landmarks
from keras_landmarks import losses, metrics
from tests.backends import gradients, to_numpy
from tests.layer_check import name_outputs

STORED = Path(__file__).parents[1] / "frozen" / "format_1"
STORED_MODELS = sorted(STORED.parent.glob("format_*/models/*"))
PHOTOGRAPHS = STORED.with_name("format_2") / "runs" / "photographs"
REAL_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def stored_inputs(folder):
    with np.load(folder / "expected.npz") as stored:
        return {key[6:]: stored[key] for key in stored if key.startswith("input/")}


def call(model, inputs):
    by_name = isinstance(model.input, dict) or len(inputs) > 1
    return name_outputs(model(inputs if by_name else next(iter(inputs.values()))))


def outputs_of(path, inputs):
    return to_numpy(call(keras_landmarks.load(path), inputs))


def outputs_and_gradients(path, inputs):
    model = keras_landmarks.load(path)
    inputs = {name: array.astype("float32") for name, array in inputs.items()}

    def total(*tensors):
        outputs = call(model, dict(zip(inputs, tensors, strict=True))).values()
        floats = [x for x in outputs if keras.backend.is_float_dtype(x.dtype)]
        # Zero times the inputs gives a gradient also to those that no output depends on.
        return sum(keras.ops.sum(keras.ops.sin(x)) for x in [*floats, *(0 * x for x in tensors)])

    found = gradients(total, *inputs.values(), weights=model.trainable_weights)
    return to_numpy(call(model, inputs)) | {f"gradient {i}": x for i, x in enumerate(found)}


def training_step(path, inputs):
    """The loss, and what one step of plain gradient descent changes."""
    model = keras_landmarks.load(path)
    before, labels = model.get_weights(), dict(inputs)
    model.compile(keras.optimizers.SGD(1.0))
    history = model.fit(labels.pop("images"), labels, shuffle=False, verbose=0).history
    steps = [after - start for after, start in zip(model.get_weights(), before, strict=True)]
    return {"loss": history["loss"][0]} | {f"step {i}": x for i, x in enumerate(steps)}


def vote_loss(inputs):
    def loss(probabilities, offsets):
        votes = {"probabilities": probabilities, "offsets": offsets}
        return losses.VoteLoss(radius=5, stride=2)(inputs["points"], votes, inputs["weights"])

    return _loss_and_gradients(loss, inputs)


def instance_loss(inputs):
    def loss(probabilities, offsets):
        votes = {"probabilities": probabilities[..., :1], "offsets": offsets[..., :3]}
        return losses.InstanceLoss(object_size=3)(inputs["labels"], votes, inputs["weights"])

    return _loss_and_gradients(loss, inputs)


def _loss_and_gradients(loss, inputs):
    votes = inputs["probabilities"], inputs["offsets"]
    found = gradients(loss, *votes)
    return {"loss": to_numpy(loss(*votes)), "gradient 0": found[0], "gradient 1": found[1]}


def distances(inputs):
    both = metrics.MeanDistance(spacing=(1, 2, 3)), metrics.SuccessRate(4)
    return {x.name: to_numpy(x(inputs["points"], inputs["found"], inputs["weights"])) for x in both}


def labelled_votes():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (3, 2, 3))
    points[0, 1] = np.nan
    return {
        "points": points,
        "found": rng.uniform(0, 10, points.shape),
        "weights": np.array([1, 0, 2.0]),
        "probabilities": rng.uniform(0.01, 0.99, (3, 6, 5, 7, 2)),
        "offsets": rng.normal(size=(3, 6, 5, 7, 6)),
        "labels": rng.integers(-1, 4, (3, 6, 5, 7), "int32"),
    }


def labelled_points():
    rng = np.random.default_rng(0)
    return {"images": rng.random((2, 12, 16, 1)), "points": rng.uniform(0, 12, (2, 2, 2))}


def labelled_poses():
    rng = np.random.default_rng(0)
    corners = rng.uniform(1, 9, (2, 2, 2))
    return {
        "images": rng.integers(256, size=(2, 20, 30, 3), dtype="uint8"),
        "boxes": np.concatenate([corners, corners + 10], -1),
        "keypoints": corners[:, :, None] + rng.uniform(0, 10, (2, 2, 3, 2)),
        "classes": np.array([[0, 1], [1, -1]], "int32"),
    }


def real_image(name):
    from keras_landmarks.io import read_rgb

    files = [x for x in (REAL_DATA / name).rglob("*") if x.suffix in (".jpg", ".png")]
    return {"images": read_rgb(min(x for x in files if "mask" not in str(x)))[None]}


def real_scan():
    from keras_landmarks.io import read_scan

    scan = read_scan(min((REAL_DATA / "mouse_skull" / "val").glob("*.nii.gz")))
    return {"images": scan.array[None, ..., None].astype("float32"), "affine": scan.affine[None]}


def stored_model(name):
    return STORED / "models" / name / "model.keras"


#: Name -> (what makes its inputs on TensorFlow, what gives its answers).
CASES = {
    **{
        folder.name: (
            partial(stored_inputs, folder),
            partial(
                # Its input is of integers. A training step compares its gradients instead.
                outputs_of if folder.name == "PoseDetector" else outputs_and_gradients,
                folder / "model.keras",
            ),
        )
        for folder in STORED_MODELS
    },
    "ScanLandmarker": (
        partial(stored_inputs, STORED / "runs" / "landmarks"),
        partial(outputs_of, STORED / "runs" / "landmarks" / "run"),
    ),
    "ImageLandmarker": (
        partial(stored_inputs, PHOTOGRAPHS),
        partial(outputs_of, PHOTOGRAPHS / "run"),
    ),
    "VoteLoss": (labelled_votes, vote_loss),
    "InstanceLoss": (labelled_votes, instance_loss),
    "metrics": (labelled_votes, distances),
    "VoteLandmarker.fit": (labelled_points, partial(training_step, stored_model("VoteLandmarker"))),
    "PoseDetector.fit": (labelled_poses, partial(training_step, stored_model("PoseDetector"))),
    "mouse_skull": (real_scan, partial(outputs_of, "mouse_skull")),
    "bee_pose": (partial(real_image, "bee_pose"), partial(outputs_of, "bee_pose")),
    "nuclei": (partial(real_image, "nuclei"), partial(outputs_of, "nuclei")),
    "nuclei_instances": (partial(real_image, "nuclei"), partial(outputs_of, "nuclei_instances")),
}


def record(folder):
    folder.mkdir(exist_ok=True)
    for name, (make_inputs, answer) in CASES.items():
        inputs = {
            k: x.astype("float32") if x.dtype == float else x for k, x in make_inputs().items()
        }
        np.savez(folder / f"{name}.inputs.npz", **inputs)
        np.savez(folder / f"{name}.answers.npz", **answer(inputs))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
