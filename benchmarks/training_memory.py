"""Peak memory of the whole `train` command, on a data set and on ten times as much.

    python -m benchmarks.training_memory [TASK...]

The networks are tiny, so that they do not hide what the data takes. It needs 2 GB of disk.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.large_scan import write_scans
from tests.pose_data import HEIGHT, WIDTH, write_yolo
from tests.tiny_runs import NETWORKS, write_recipe, write_squares

COUNTS = {"landmarks": 4, "pose": 20, "pixels": 10}
SIZES = {"landmarks": "200^3", "pose": "1536 x 1024", "pixels": "1750 x 1500"}
# Enough steps to read nearly every example of the larger set.
OPTIONS = {
    "landmarks": ["training.steps=60", "training.batch_size=32", "fine.spacing_mm=0.12"],
    "pose": ["training.steps=200", "model.image_size=1536", "augmentation.crop_size=64"],
    "pixels": ["training.steps=200", "model.width=4"],
}


def write_data(task: str, folder: Path, count: int) -> None:
    if task == "pixels":
        write_squares(folder, count, square=250)
    elif task == "pose":
        write_yolo(folder, count)
        for path in folder.rglob("*.png"):
            Image.open(path).resize((16 * WIDTH, 16 * HEIGHT), 0).save(path, compress_level=1)
    else:
        write_scans(folder, 4, ".nii", count)


def peak_gigabytes(task: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, because a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write_data, args=(task, folder / task, count))
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "keras_landmarks", "train", write_recipe(folder, task)]
        settings = [f"--set={option}" for option in [*OPTIONS[task], "training.held_back=0.03"]]
        process = subprocess.Popen([*command, "--output", folder / "run", *settings])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{task} failed")
        return usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    print("| task | examples | peak GB | with ten times as many | ratio |\n|---|---|---|---|---|")
    for task in sys.argv[1:] or NETWORKS:
        few, many = (peak_gigabytes(task, COUNTS[task] * factor) for factor in (1, 10))
        examples = f"{COUNTS[task]} of {SIZES[task]}"
        print(f"| {task} | {examples} | {few:.2f} | {many:.2f} | {many / few:.2f} |", flush=True)
