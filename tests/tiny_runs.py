"""The smallest data sets and recipes that each task trains on, and what their runs learnt."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.pose_data import write_yolo

FIRST_RELEASE = Path(__file__).parent / "frozen" / "format_1" / "runs"
NETWORKS = {
    "landmarks": """
coarse = { widths = [8, 8], blocks = [0, 0], crop_size = 16 }
fine = { widths = [8, 8], blocks = [0, 0], crop_size = 16 }
""",
    "pose": "model = { width = 8, widths = [8, 8], blocks = [0, 1] }",
    "pixels": "model = { width = 8, patch_size = 23 }",
}


class OnePose:
    """Stands in for a pose model, whose results come with a summary of all images."""

    def __init__(self):
        self.metadata, self.calls = {}, 0
        self.inputs = {"images": ((None, None, None, 3), np.dtype("uint8"))}

    def __call__(self, inputs):
        self.calls += 1
        outputs = {"boxes": [[[1.0, 1, 9, 9]]], "scores": [[0.9]], "classes": [[0]]}
        outputs |= {"keypoints": [[[[5.0, 5, 1]]]], "num_detections": [1]}
        return {key: np.array(value) for key, value in outputs.items()}


def write_squares(folder, count=5, square=10):
    rng = np.random.default_rng(0)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        classes = np.kron(rng.choice([0, 0, 1], (6, 7)), np.ones((square, square), "uint8"))
        pixels = 60 + 90 * classes + rng.integers(30, size=classes.shape)
        for name, values in [("images", pixels), ("masks", classes)]:
            Image.fromarray(values.astype("uint8")).save(folder / name / f"{index}.tif")


def write_recipe(folder, task, steps=20):
    """For the data in the subfolder of the task's name."""
    training = f"training = {{ steps = {steps}, batch_size = 4 }}"
    lines = [f'task = "{task}"', f'data.path = "{task}"', training, NETWORKS[task]]
    (folder / f"{task}.toml").write_text("\n".join(lines))
    return folder / f"{task}.toml"


def write_task(folder, task, steps=20):
    """Writes data and a recipe, and gives the recipe's path."""
    if task == "landmarks":
        from keras_landmarks.data import write_phantoms

        write_phantoms(folder / task, range(5), spacing=2.0)
    elif task == "pose":
        write_yolo(folder / task, count=8)
    else:
        write_squares(folder / task)
    return write_recipe(folder, task, steps)


def weight_difference(run, other):
    """The largest one between the last weights of two runs."""
    with np.load(run / "checkpoint.npz") as ours, np.load(other / "checkpoint.npz") as theirs:
        keys = [key for key in ours if key.startswith("model/")]
        return max(float(np.abs(ours[key] - theirs[key]).max()) for key in keys)
