"""Our pose detector beside YOLO11n-pose, both trained from scratch for the same minutes.

    python benchmarks/pose.py ../shared/data/bee_pose WORK --peer-python PYTHON_WITH_ULTRALYTICS

A side that is already trained in WORK is only scored again. `--model bee_pose` scores that model
in place of training ours. Put `taskset -c 0` in front to give both sides one core.
AP is pycocotools' on val.json with sigma 0.05. Time is the median from one image's decoded pixels
to its detections.
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from figures import OURS, record, resident_gb
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.pose.mirroring import mirroring
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.poses.coco import coco_results, read_coco

SIGMA = 0.05
WARM_UP = 3


def keypoint_ap(annotations: Path, results: list[dict[str, Any]]) -> tuple[float, float]:
    """AP and AP at OKS 0.5, straight from pycocotools."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        evaluation = COCOeval(truth, truth.loadRes(results), "keypoints")
        evaluation.params.kpt_oks_sigmas = np.full(len(results[0]["keypoints"]) // 3, SIGMA)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0], evaluation.stats[1]


def run_peer(options: argparse.Namespace) -> dict[str, Any]:
    work = options.work / "peer"
    script = [options.peer_python, Path(__file__).with_name("pose_peer.py")]
    if not (work / "run" / "weights" / "last.pt").exists():
        flip = mirroring(read_coco(options.data / "train.json").skeleton).flip
        settings = ["--minutes", str(options.minutes), "--flip", *map(str, flip)]
        subprocess.run([*script, "train", options.data, work, *settings], check=True)
    subprocess.run([*script, "predict", options.data, work], check=True, stdout=sys.stderr)
    return json.loads((work / "peer.json").read_text())


def run_ours(options: argparse.Namespace) -> dict[str, Any]:
    run = options.work / "ours"
    if options.model is None and not (run / "metrics.json").exists():
        train = [sys.executable, "-m", "keras_landmarks", "train", options.data]
        subprocess.run([*train, "--output", run, "--minutes", str(options.minutes)], check=True)

    prepare_tensorflow()
    import keras_landmarks
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    runtime = KerasRuntime(keras_landmarks.load(options.model or run))
    labels = read_coco(options.data / "val.json")
    results, seconds = [], []
    for image in labels.images:
        pixels = read_rgb(image.path)[None]
        start = time.perf_counter()
        outputs = runtime({"images": pixels})
        seconds.append(time.perf_counter() - start)
        found = {key: values[0] for key, values in outputs.items()}
        results += coco_results(found, image.id, labels.skeleton)
    milliseconds = 1000 * statistics.median(seconds[WARM_UP:])
    return {"results": results, "ms": milliseconds, "peak_gb": resident_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--minutes", type=float, default=25)
    parser.add_argument("--model")
    options = parser.parse_args()
    sides = {"YOLO11n-pose": run_peer(options), OURS: run_ours(options)}
    print("| model | AP | AP50 | ms an image |\n|---|---|---|---|")
    for name, side in sides.items():
        ap, ap50 = keypoint_ap(options.data / "val.json", side["results"])
        print(f"| {name} | {ap:.3f} | {ap50:.3f} | {side['ms']:.1f} |")
        record("bees in an image", "keypoint AP", {name: ap}, higher_wins=True)
        record("bees in an image", "ms", {name: side["ms"]})
        record("bees in an image", "peak memory, GB", {name: side["peak_gb"]})


if __name__ == "__main__":
    main()
