"""A plot of how time grows with the size of each job, beside its peer.

python benchmarks/growth.py growth.png --peer-python PYTHON_WITH_ULTRALYTICS
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from nms import KEYPOINTS, ULTRALYTICS, Peer, crowd
from patches import PATCH, best_ms, three_stage_classifier
from votes import make_votes, numpy_votes

from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.data import make_phantom
from keras_landmarks.layers import VoteAggregation3D, YoloPoseNMS
from keras_landmarks.models import to_fully_convolutional

# isort: split
# The benchmarks above choose the allocator, which has to happen first.
import tensorflow as tf

#: Sizes, each with the milliseconds of every method.
Series = Iterator[tuple[int, dict[str, float]]]


def votes() -> Series:
    layers = {name: VoteAggregation3D(interpolation=name) for name in ("nearest", "linear")}
    for side in (50, 80, 125, 200, 300):
        arrays = make_votes(side, side**3 // 500)
        tensors = [tf.constant(array) for array in arrays]
        calls = {f'"{name}"': partial(tf.function(x), *tensors) for name, x in layers.items()}
        calls["NumPy"] = partial(numpy_votes, *arrays)
        yield side**3, {name: best_ms(call, 3) for name, call in calls.items()}


def suppression(peer: Peer) -> Series:
    layer = tf.function(YoloPoseNMS(KEYPOINTS))
    for people, each in [(2, 5), (5, 10), (30, 10), (30, 60), (200, 42)]:
        raw = crowd(people, each)
        np.save(peer.folder / "raw.npy", raw)
        ask = partial(peer.milliseconds, ULTRALYTICS, 3)
        theirs = min(ask(1) + ask(os.cpu_count()))
        ours = best_ms(partial(layer, tf.constant(raw)), 3)
        yield people * each, {"YoloPoseNMS": ours, "Ultralytics": theirs}


def dense_map() -> Series:
    """Patch by patch is one batch's time, scaled to the number of pixels."""
    classifier = three_stage_classifier()
    dense = tf.function(to_fully_convolutional(classifier), reduce_retracing=True)
    classify = tf.function(classifier)
    per_patch = best_ms(partial(classify, tf.random.uniform((256, PATCH, PATCH, 3))), 20) / 256
    for side in (32, 64, 128, 256, 512, 1024):
        ours = best_ms(partial(dense, tf.random.uniform((1, side, side, 3))), 2)
        yield side**2, {"dense": ours, "patch by patch": per_patch * side**2}


def scan() -> Series:
    _, predictor = open_predictor("mouse_skull")
    small = make_phantom(0, size_mm=24, spacing=0.48)[0].array
    for factor in (2, 3, 5, 8):
        array = small.repeat(factor, 0).repeat(factor, 1).repeat(factor, 2)
        affine = np.diag([0.48 / factor] * 3 + [1])
        inputs = {"images": array[None, ..., None], "affine": affine[None]}
        yield array.size, {"mouse_skull": best_ms(partial(predictor, inputs), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--peer-python", required=True)
    options = parser.parse_args()
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    with tempfile.TemporaryDirectory() as folder:
        peer = Peer(options.peer_python, Path(folder))
        panels = [
            ("Votes, one in 500 voxels", "voxels", votes()),
            ("NMS, batch of 32", "candidates an image", suppression(peer)),
            ("A 31 x 31 classifier's map", "pixels", dense_map()),
            ("Landmarks in a 24 mm scan", "voxels", scan()),
        ]
        with peer.process:
            for axes, (title, unit, series) in zip(figure.subplots(1, 4), panels, strict=True):
                sizes, times = zip(*series, strict=True)
                for method in times[0]:
                    is_peer = method.startswith(("NumPy", "Ultralytics", "patch"))
                    style = {"color": "grey", "linestyle": "--"} if is_peer else {}
                    axes.loglog(
                        sizes, [row[method] for row in times], marker=".", label=method, **style
                    )
                low, high = axes.get_ylim()
                axes.set(
                    title=title, xlabel=unit, ylabel="ms", ylim=(min(low, high / 10), 2 * high)
                )
                axes.grid(alpha=0.3)
                axes.legend(frameon=False)
    figure.savefig(options.output, dpi=100)


if __name__ == "__main__":
    main()
