"""YoloPoseNMS beside Ultralytics: speed, same detections, first calls, memory, a real network.

python benchmarks/nms.py --peer-python PYTHON_WITH_ULTRALYTICS
TF_CPU_ALLOCATOR_USE_BFC=false python benchmarks/nms.py ...    without the reusing allocator
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from figures import OURS, record
from PIL import Image

from keras_landmarks._environment import prepare_tensorflow

prepare_tensorflow()

import tensorflow as tf  # noqa: E402

from keras_landmarks._workflows.add_nms import add_nms  # noqa: E402
from keras_landmarks.layers import Letterbox, YoloPoseNMS  # noqa: E402

BATCH, ANCHORS, KEYPOINTS = 32, 8400, 17
CHANNELS = 5 + 3 * KEYPOINTS
LOADS = [(5, 10), (30, 10), (30, 60)]  # People in an image, and candidates for each.
ROUNDS = 5


class Peer:
    def __init__(self, python: str, folder: Path) -> None:
        self.folder = folder
        self.process = subprocess.Popen(
            [python, Path(__file__).with_name("nms_peer.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "YOLO_CONFIG_DIR": str(folder)},
        )

    def ask(self, job: str, **arguments: Any) -> Any:
        request = {"job": job, "folder": str(self.folder), **arguments}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("The peer has stopped."))


def crowd(people: int, each: int, batch: int = BATCH) -> np.ndarray:
    """A raw output with `each` jittered candidates for every person, at random anchors."""
    rng = np.random.default_rng(people * each)
    raw = rng.random((batch, CHANNELS, ANCHORS), np.float32)
    raw *= 640
    raw[:, 4] = rng.uniform(0, 0.05, (batch, ANCHORS))
    for image in raw:
        boxes = rng.uniform((40, 40, 30, 60), (600, 600, 90, 180), (people, 4)).repeat(each, 0)
        boxes += rng.normal(0, 0.03, boxes.shape) * np.tile(boxes[:, 2:], 2)
        anchors = rng.permutation(ANCHORS)[: len(boxes)]
        image[:4, anchors] = boxes.T
        image[4, anchors] = rng.uniform(0.3, 0.95, len(boxes))
    return raw


def timed(call: Callable[[], Any], calls: int, clock: str) -> list[float]:
    now, times = getattr(time, clock), []
    for _ in range(calls):
        start = now()
        call()
        times.append(now() - start)
    return times


def require_same(found: dict[str, tf.Tensor], folder: Path) -> None:
    with np.load(folder / "rows.npz") as theirs:
        for image, rows in enumerate(theirs.values()):
            assert found["num_detections"][image] == len(rows)
            keys = ("boxes", "scores", "classes", "keypoints")
            ours = [found[key].numpy()[image, : len(rows)].reshape(len(rows), -1) for key in keys]
            np.testing.assert_array_equal(np.hstack(ours), rows)


def speed(peer: Peer, threads: int, clock: str) -> None:
    """Rounds alternate between the two sides. The peer gets its better number of threads."""
    layer = YoloPoseNMS(KEYPOINTS)
    # Exports leave the batch size open, unless they are given an input shape.
    any_batch = tf.function(layer, input_signature=[tf.TensorSpec((None, CHANNELS, ANCHORS))])
    ways = {"eager": layer, "tf.function": tf.function(layer), "any batch": any_batch}
    print(f"| batch | people x candidates | Ultralytics ms | {' ms | '.join(ways)} ms |")
    print("|---|---|---|---|---|---|")
    for batch in (BATCH, 1):
        ratios, calls = [], 5 if batch > 1 else 40
        for load in LOADS:
            raw = crowd(*load, batch)
            np.save(peer.folder / "raw.npy", raw)
            tensor = tf.constant(raw)
            times: dict[Any, list[float]] = {key: [] for key in (1, threads, *ways)}
            for _ in range(ROUNDS):
                for count in {1, threads}:
                    asked = {"batch": batch, "calls": calls + 1, "threads": count, "clock": clock}
                    times[count] += peer.ask("suppress", **asked)[1:]
                time.sleep(0.1)  # The peer's idle threads spin for a while.
                for name, way in ways.items():
                    require_same(way(tensor), peer.folder)
                    times[name] += timed(partial(way, tensor), calls + 1, clock)[1:]
            ms = {key: 1000 * np.median(values) for key, values in times.items()}
            theirs = min(ms[1], ms[threads])
            ratios.append([theirs / ms[name] for name in ways])
            job = f"NMS, batch of {batch}, {load[0] * load[1]} candidates each"
            record(job, "ms", {OURS: ms["any batch"], "Ultralytics": theirs})
            ours = " | ".join(f"{ms[name]:.2f} ({theirs / ms[name]:.1f}x)" for name in ways)
            print(f"| {batch} | {load[0]} x {load[1]} | {theirs:.2f} | {ours} |")
        means = " | ".join(f"{mean:.1f}x" for mean in np.exp(np.log(ratios).mean(0)))
        print(f"| {batch} | geometric mean | | {means} |")
    print("The detections are identical.\n")


def new_counts(clock: str) -> None:
    # Layers with equal options share a graph, and the other parts have traced the default one.
    layer = YoloPoseNMS(KEYPOINTS, max_detections=299)
    for name, way in {"eager": layer, "tf.function": tf.function(layer)}.items():
        first = timed(partial(way, tf.constant(crowd(2, 3))), 3, clock)[0]
        ratios = []
        for load in [(7, 9), (13, 21), (22, 47), (40, 101)]:
            times = timed(partial(way, tf.constant(crowd(*load))), 6, clock)
            ratios.append(times[0] / np.median(times[1:]))
        print(
            f"{name}: the very first call takes {1000 * first:.0f} ms. A new count of candidates "
            f"takes at most {max(ratios):.2f} times its steady time."
        )


def every_candidate(peer: Peer, clock: str) -> None:
    """Runs before the other parts, because the peak of a process never falls."""
    raw = crowd(200, ANCHORS // 200)
    np.save(peer.folder / "raw.npy", raw)
    (theirs,) = peer.ask("suppress", batch=BATCH, calls=1, threads=1, clock=clock)
    tensor, layer = tf.constant(raw), YoloPoseNMS(KEYPOINTS)
    del raw
    print(f"All {ANCHORS} candidates, batch {BATCH}: Ultralytics takes {1000 * theirs:.0f} ms.")
    print(f"With TensorFlow and the input loaded, the process has peaked at {peak_mb()} MB.")
    for name, way in {"eager": layer, "tf.function": tf.function(layer)}.items():
        require_same(way(tensor), peer.folder)
        (seconds,) = timed(partial(way, tensor), 1, clock)
        print(f"{name}: identical, {1000 * seconds:.0f} ms, peak {peak_mb()} MB.")
    print()


def peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def real_network(peer: Peer, network: str, photo: Path | None) -> None:
    """`add-nms --letterbox` against Ultralytics' predictor, on one output of the real network."""
    blocks = np.random.default_rng(0).integers(0, 256, (45, 80, 3), "uint8")
    picture = Image.open(photo) if photo else Image.fromarray(blocks).resize((1280, 720))
    image = np.asarray(picture.convert("RGB"))
    np.save(peer.folder / "image.npy", image)
    options = peer.ask("predict", network=network)
    theirs = dict(np.load(peer.folder / "network.npz"))

    replay = tf.Module()
    replay.serve = tf.function(
        lambda images: tf.constant(theirs["raw"]), input_signature=[tf.TensorSpec((1, 640, 640, 3))]
    )
    tf.saved_model.save(replay, str(peer.folder / "replay"), replay.serve)
    keypoints = theirs["keypoints"].shape[1]
    model = add_nms(peer.folder / "replay", letterbox=True, num_keypoints=keypoints, **options)
    ours = {name: x.numpy()[0] for name, x in model(image[None]).items()}

    count = len(theirs["boxes"])
    assert ours["num_detections"] == count > 0
    np.testing.assert_array_equal(ours["scores"][:count], theirs["boxes"][:, 4])
    canvas = Letterbox(640)(image[None])["images"] - 255 * theirs["canvas"].transpose(0, 2, 3, 1)
    boxes = ours["boxes"][:count] - theirs["boxes"][:, :4]
    points = (ours["keypoints"][:count] - theirs["keypoints"])[..., :2]
    print(
        f"\n{Path(network).name} on {picture.size}: the same {count} detections in the same order. "
        f"Largest differences: boxes {np.abs(boxes).max():.4f} px, keypoints "
        f"{np.abs(points).max():.4f} px, canvas {np.abs(canvas).max():.2f} of 255."
    )


def main() -> None:
    parts = ["memory", "speed", "counts", "network"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="A Python that has Ultralytics.")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--network", default="yolo11n-pose.yaml", help="Or a trained .pt file.")
    parser.add_argument("--image", type=Path, help="For that network. Default: made-up blobs.")
    parser.add_argument(
        "--busy", action="store_true", help="On a busy machine: CPU time, and one thread each."
    )
    arguments = parser.parse_args()
    clock, threads = ("process_time", 1) if arguments.busy else ("perf_counter", os.cpu_count())
    if arguments.busy:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        peer = Peer(arguments.peer_python, Path(folder))
        with peer.process:
            if "memory" in arguments.only:
                every_candidate(peer, clock)
            if "speed" in arguments.only:
                speed(peer, threads, clock)
            if "counts" in arguments.only:
                new_counts(clock)
            if "network" in arguments.only:
                real_network(peer, arguments.network, arguments.image)


if __name__ == "__main__":
    main()
