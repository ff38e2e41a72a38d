"""YOLO11n-pose's side of pose.py. It runs in a Python that has Ultralytics.

python benchmarks/pose_peer.py train DATA WORK --minutes 25 --flip 0 1 2 4 3
python benchmarks/pose_peer.py predict DATA WORK
"""

import argparse
import json
import os
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
from figures import resident_gb

os.environ["YOLO_OFFLINE"] = "true"

from ultralytics import YOLO

IMAGE_SIZE = 640


def write_yolo_folder(data: Path, folder: Path, flip: list[int]) -> Path:
    """Copy a one-class COCO data set into Ultralytics' layout; return its YAML."""
    for split in ("train", "val"):
        coco = json.loads((data / f"{split}.json").read_text())
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for image in coco["images"]:
            name = Path(image["file_name"])
            shutil.copyfile(data / "images" / split / name, folder / "images" / split / name)
            rows = [
                label_row(annotation, np.array([image["width"], image["height"]]))
                for annotation in coco["annotations"]
                if annotation["image_id"] == image["id"]
            ]
            label_file = folder / "labels" / split / name.with_suffix(".txt")
            label_file.write_text("\n".join(rows))
    description = {
        "path": str(folder.resolve()),
        "train": "images/train",
        "val": "images/val",
        "names": ["object"],
        "kpt_shape": [len(flip), 3],
        "flip_idx": flip,
    }
    (folder / "data.yaml").write_text(json.dumps(description))
    return folder / "data.yaml"


def label_row(annotation: dict[str, list[float]], size: np.ndarray) -> str:
    corner, extent = np.reshape(annotation["bbox"], (2, 2))
    low, high = np.clip([corner / size, (corner + extent) / size], 0, 1)
    points = np.reshape(annotation["keypoints"], (-1, 3)).astype(float)
    points[:, :2] = np.clip(points[:, :2] / size, 0, 1)
    values = [*(low + high) / 2, *(high - low), *points.ravel()]
    return " ".join(["0", *(f"{value:.6f}" for value in values)])


def train(data: Path, work: Path, minutes: float, flip: list[int]) -> None:
    # Set for a short CPU run: no padding to a square, an update after every
    # small batch, both flips, and no time spent on validation or plots.
    YOLO("yolo11n-pose.yaml").train(
        data=str(write_yolo_folder(data, work / "data", flip)),
        project=str(work.resolve()),
        name="run",
        exist_ok=True,
        pretrained=False,
        time=minutes / 60,
        imgsz=IMAGE_SIZE,
        rect=True,
        batch=4,
        nbs=4,
        optimizer="AdamW",
        lr0=0.002,
        momentum=0.9,
        warmup_bias_lr=0.0,
        flipud=0.5,
        fliplr=0.5,
        scale=0.25,
        cache="ram",
        device="cpu",
        workers=0,
        amp=False,
        val=False,
        plots=False,
    )


def predict(data: Path, work: Path) -> None:
    """Write COCO results for val, and the median time from pixels to detections."""
    import cv2

    model = YOLO(work / "run" / "weights" / "last.pt")
    coco = json.loads((data / "val.json").read_text())
    results, seconds = [], []
    for image in coco["images"]:
        pixels = cv2.imread(str(data / "images" / "val" / image["file_name"]))
        start = time.perf_counter()
        (found,) = model(pixels, imgsz=IMAGE_SIZE, conf=0.01, verbose=False)
        seconds.append(time.perf_counter() - start)
        results += [
            {
                "image_id": image["id"],
                "category_id": coco["categories"][0]["id"],
                "score": float(score),
                "keypoints": keypoints.ravel().tolist(),
            }
            for score, keypoints in zip(found.boxes.conf, found.keypoints.data, strict=True)
        ]
    report = {
        "results": results,
        "ms": 1000 * statistics.median(seconds[3:]),
        "peak_gb": resident_gb(),
    }
    (work / "peer.json").write_text(json.dumps(report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["train", "predict"])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--flip", type=int, nargs="+")
    options = parser.parse_args()
    if options.action == "train":
        train(options.data, options.work, options.minutes, options.flip)
    else:
        predict(options.data, options.work)


if __name__ == "__main__":
    main()
