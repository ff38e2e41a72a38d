"""YoloPoseNMS beside its peers: speed, same detections, first calls, memory, a real network.

    KERAS_BACKEND=jax python benchmarks/nms.py [--peer-python PYTHON ...]
    TF_CPU_ALLOCATOR_USE_BFC=false python benchmarks/nms.py ...    without the reusing allocator

Each PYTHON brings whichever it has of Ultralytics, torchvision, and KerasHub with JAX. Our side
needs only Keras and its backend. Both sides use a GPU if they find one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from figures import OURS, record, resident_gb
from timing import BACKEND, keras, milliseconds

from keras_landmarks.layers import Letterbox, YoloPoseNMS

BATCH, ANCHORS, KEYPOINTS = 32, 8400, 17
CHANNELS = 5 + 3 * KEYPOINTS
LOADS = [(5, 10), (30, 10), (30, 60)]  # People in an image, and candidates for each.
ROUNDS = 5
ULTRALYTICS, KERAS_HUB = "Ultralytics", "KerasHub"
#: The form whose figures go to side_by_side.py. On TensorFlow it is the one that exports have.
DEPLOYED = {"tensorflow": "any batch", "jax": "jax.jit", "torch": "eager"}[BACKEND]

Call = Callable[[Any], dict[str, Any]]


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

    def milliseconds(self, method: str, calls: int, threads: int) -> list[float]:
        """Times `method` on raw.npy, and leaves its detections in rows.npz."""
        return self.ask("suppress", method=method, calls=calls, threads=threads)


@contextmanager
def open_peers(pythons: Sequence[str]) -> Iterator[dict[str, Peer]]:
    """Each method that one of the Pythons has -> the process that runs it."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
        peers = {}
        for python in pythons:
            peer = Peer(python, Path(folder))
            processes.enter_context(peer.process)
            peers |= dict.fromkeys(peer.ask("methods"), peer)
        yield peers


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


def call_forms(layer: YoloPoseNMS) -> dict[str, Call]:
    if BACKEND == "jax":
        import jax

        return {"jax.jit": jax.jit(layer), "eager": layer}
    if BACKEND == "torch":
        return {"eager": layer}
    import tensorflow as tf

    graph = partial(tf.function, layer, autograph=False)
    return {
        "jit_compile": graph(jit_compile=True),
        "eager": layer,
        "tf.function": graph(),
        # Exports leave the batch size open, unless they are given an input shape.
        "any batch": graph(input_signature=[tf.TensorSpec((None, CHANNELS, ANCHORS))]),
    }


def is_same(found: dict[str, Any], peer: Peer) -> bool:
    """Compares every bit of the peer's last detections, as far as its rows go."""
    keys = ("scores", "classes", "boxes", "keypoints")
    found = keras.tree.map_structure(keras.ops.convert_to_numpy, found)
    ours = np.dstack([found[key].reshape(*found["scores"].shape, -1) for key in keys])
    with np.load(peer.folder / "rows.npz") as file:
        images = zip(ours, found["num_detections"], file.values(), strict=True)
        return all(np.array_equal(x[:count, : rows.shape[1]], rows) for x, count, rows in images)


def measure(
    peers: dict[str, Peer] | None = None, batches: Sequence[int] = (1, BATCH), rounds: int = ROUNDS
) -> list[dict[str, Any]]:
    """Rows of "job", "method", "first_ms" and "ms". Our methods' names start with `OURS`.

    The first call of a batch size compiles. Those of its later loads show that a new count of
    candidates does not. Rounds alternate between the methods, and a peer gets its better number of
    threads. A peer's row also says whether its detections are the "same" as ours.
    """
    forms, rows = call_forms(YoloPoseNMS(KEYPOINTS)), []
    for batch in batches:
        for people, each in LOADS:
            job = f"NMS, batch of {batch}, {people * each} candidates each"
            found = _one_load(forms, peers or {}, crowd(people, each, batch), rounds)
            rows += [{"job": job, "batch": batch, **row} for row in found]
    return rows


def _one_load(
    forms: dict[str, Call], peers: dict[str, Peer], raw: np.ndarray, rounds: int
) -> list[dict[str, Any]]:
    tensor, calls = keras.ops.convert_to_tensor(raw), 6 if len(raw) > 1 else 41
    for folder in {peer.folder for peer in peers.values()}:
        np.save(folder / "raw.npy", raw)
    runs: dict[str, dict[int, list[list[float]]]] = {}
    same = {}
    for turn in range(rounds):
        for form, call in forms.items():
            times = milliseconds(call, tensor, calls=calls)
            runs.setdefault(f"{OURS}, {form}", {0: []})[0].append(times)
        for method, peer in peers.items():
            # KerasHub takes seconds, and JAX chooses its threads.
            if method == KERAS_HUB and turn > 0:
                continue
            for threads in [0] if method == KERAS_HUB else {1, os.cpu_count() or 1}:
                times = peer.milliseconds(method, 3 if method == KERAS_HUB else calls, threads)
                runs.setdefault(method, {}).setdefault(threads, []).append(times)
            if turn == 0:
                same[method] = all(is_same(call(tensor), peer) for call in forms.values())
            time.sleep(0.05)  # The peer's idle threads spin for a while.
    return [
        {
            "method": method,
            "first_ms": next(iter(by_threads.values()))[0][0],
            "ms": min(float(np.median(np.array(x)[:, 1:])) for x in by_threads.values()),
            **({"same": same[method]} if method in same else {}),
        }
        for method, by_threads in runs.items()
    ]


def speed(peers: dict[str, Peer], batches: Sequence[int], rounds: int) -> None:
    rows = measure(peers, batches, rounds)
    loads = " | ".join(f"{people * each} candidates" for people, each in LOADS)
    print(f"\n{BACKEND}, in ms. Brackets hold the speed over Ultralytics', if that was run.\n")
    print(f"| batch | method | first call | {loads} | geometric mean | same detections |")
    print("|---" * (5 + len(LOADS)) + "|")
    for batch in batches:
        methods: dict[str, list[dict[str, Any]]] = {}
        for row in rows:
            if row["batch"] == batch:
                methods.setdefault(row["method"], []).append(row)
        times = {name: [row["ms"] for row in own] for name, own in methods.items()}
        times = {name: [*ms, np.exp(np.log(ms).mean())] for name, ms in times.items()}
        for name, own in methods.items():
            cells = [f"{ms:.3g}" if ms < 100 else f"{ms:.0f}" for ms in times[name]]
            if ULTRALYTICS in times and name.startswith(OURS):
                leads = np.divide(times[ULTRALYTICS], times[name])
                cells = [f"{cell} ({lead:.1f}x)" for cell, lead in zip(cells, leads, strict=True)]
            same = "" if name.startswith(OURS) else all(row["same"] for row in own)
            print(f"| {batch} | {name} | {own[0]['first_ms']:.1f} | {' | '.join(cells)} | {same} |")
    ours = [row for row in rows if row["method"].startswith(OURS)]
    later = [
        row for row in ours if not row["job"].endswith(f" {np.prod(LOADS[0])} candidates each")
    ]
    worst = max(row["first_ms"] - row["ms"] for row in later)
    print(f"\nA new count of candidates adds at most {worst:.1f} ms to one call.")
    for row in rows:
        if row["method"] == ULTRALYTICS and not row["same"]:
            sys.exit(f"{row['job']}: the detections differ from Ultralytics'.")
        if row["method"] in (f"{OURS}, {DEPLOYED}", ULTRALYTICS):
            record(row["job"], "ms", {row["method"].split(",")[0]: row["ms"]})


def every_candidate(peer: Peer | None) -> None:
    """Runs before the other parts, because the peak of a process never falls."""
    raw = crowd(200, ANCHORS // 200)
    print(f"All {ANCHORS} anchors are candidates, in a batch of {BATCH}.")
    if peer:
        np.save(peer.folder / "raw.npy", raw)
        print(f"Ultralytics takes {peer.milliseconds(ULTRALYTICS, 1, 1)[0]:.0f} ms.")
    tensor = keras.ops.convert_to_tensor(raw)
    del raw
    print(
        f"With the backend and the input loaded, the process has peaked at {resident_gb():.2f} GB."
    )
    # Layers with equal options share compiled code, and `speed` is to time the first call.
    for name, call in call_forms(YoloPoseNMS(KEYPOINTS, max_detections=299)).items():
        found = call(tensor)
        assert peer is None or is_same(found, peer), f"{name} differs from Ultralytics"
        (ms,) = milliseconds(call, tensor, calls=1)
        print(f"{name}: {ms:.0f} ms, peak {resident_gb():.2f} GB.")


def real_network(peer: Peer, network: str, photo: Path | None) -> None:
    """`add-nms --letterbox` against Ultralytics' predictor, on one output of the real network."""
    import tensorflow as tf
    from PIL import Image

    from keras_landmarks._export.formats import FORMATS
    from keras_landmarks._workflows.add_nms import add_nms
    from keras_landmarks.layers import Unletterbox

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

    # Both get the same canvas here, because an untrained network magnifies every difference.
    add_nms(peer.folder / "whole.onnx", path := peer.folder / "with_nms.onnx", **options)
    ours = FORMATS["onnx"].open(path)({"images": theirs["canvas"]})
    placed = Letterbox(640)(image[None])
    ours = {name: np.array(x[0]) for name, x in Unletterbox(clip=True)(ours, placed).items()}
    apart = np.abs(ours["keypoints"][: ours["num_detections"], None] - theirs["keypoints"])
    nearest = apart[..., :2].max((2, 3)).min(0)
    print(
        f"From Ultralytics' ONNX export: {ours['num_detections']} detections. Its own {count} have "
        f"one within {nearest.max():.4f} px."
    )


def main() -> None:
    parts = ["memory", "speed", "network"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peer-python", nargs="+", default=[], metavar="PYTHON")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, BATCH])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--network", default="yolo11n-pose.yaml", help="Or a trained .pt file.")
    parser.add_argument("--image", type=Path, help="For that network. Default: made-up blobs.")
    arguments = parser.parse_args()
    with open_peers(arguments.peer_python) as peers:
        if "memory" in arguments.only:
            every_candidate(peers.get(ULTRALYTICS))
        if "speed" in arguments.only:
            speed(peers, arguments.batches, arguments.rounds)
        if "network" in arguments.only and ULTRALYTICS in peers and BACKEND == "tensorflow":
            real_network(peers[ULTRALYTICS], arguments.network, arguments.image)


if __name__ == "__main__":
    main()
