"""Speed and memory of the patch layers and of dense models.

    python benchmarks/patches.py [speed] [attention] [sliding] [predict]

With no argument, all four run. Each runs in a process of its own, so that its peak memory is its
own. `predict` needs TensorFlow, and the others run on the backend in KERAS_BACKEND.
Set TF_CPU_ALLOCATOR_USE_BFC=false to time TensorFlow's default allocator.
"""

import os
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
from timing import BACKEND, as_deployed, keras, milliseconds, print_rows, timed

from keras_landmarks.layers import ContextualAttention, PatchExtract
from keras_landmarks.models import SlidingWindow, to_fully_convolutional

PATCH = 31
rng = np.random.default_rng(0)


def best_ms(function: Callable[[], Any], repeats: int) -> float:
    return min(milliseconds(function, calls=repeats + 1)[1:])  # The first call traces.


def three_stage_classifier() -> Any:
    layers = keras.layers
    model = keras.Sequential([keras.Input((PATCH, PATCH, 3))])
    for filters in (16, 32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(2, "softmax")):
        model.add(layer)
    return model


def stock_patches(features: Any) -> tuple[str, Callable, Any]:
    """The backend's own function, and the features in the layout that it prefers."""
    if BACKEND == "torch":
        import torch

        unfold = partial(torch.nn.functional.unfold, kernel_size=3, padding=1)
        return "unfold", unfold, features.movedim(-1, 1).contiguous()
    if BACKEND == "jax":
        extract = partial(keras.ops.image.extract_patches, size=3, strides=1, padding="same")
        return "keras.ops", extract, features
    import tensorflow as tf

    window = {"sizes": [1, 3, 3, 1], "strides": [1] * 4, "rates": [1] * 4, "padding": "SAME"}
    return "tf.image", partial(tf.image.extract_patches, **window), features


def measure() -> list[dict[str, Any]]:
    job = "3 x 3 patches of 8 x 32 x 32 x 192"
    features = keras.ops.convert_to_tensor(rng.random((8, 32, 32, 192), np.float32))
    ours = as_deployed(PatchExtract(3, padding="same"))
    name, theirs, laid_out = stock_patches(features)
    calls = {OURS: partial(ours, features), name: partial(as_deployed(theirs), laid_out)}
    rows = timed(job, calls, rounds=5, calls=8)
    # The peers order the values of a patch differently.
    found = ours(features), theirs(laid_out)
    assert np.array_equal(*(np.sort(keras.ops.convert_to_numpy(x), None) for x in found))
    return rows


def speed() -> None:
    rows = measure()
    print_rows(rows)
    record(rows[0]["job"], "ms", {row["method"]: row["ms"] for row in rows})

    classifier = three_stage_classifier()
    dense, classify = as_deployed(to_fully_convolutional(classifier)), as_deployed(classifier)
    image = rng.random((256, 256, 3), np.float32)
    padded = np.pad(image, [(PATCH // 2,) * 2] * 2 + [(0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (PATCH, PATCH, 3))[:, :, 0]
    tensor, array = keras.ops.convert_to_tensor, keras.ops.convert_to_numpy
    expected = np.array([array(classify(tensor(row.copy()))) for row in patches])
    # The classifier at its best: its fastest batch of 256, without the time to cut the patches out.
    batch = tensor(patches[0].copy())
    slow = len(patches) * best_ms(lambda: classify(batch), 30)
    images = tensor(image[None])
    fast = best_ms(lambda: dense(images), 10)
    record("a 31 x 31 classifier over 256 x 256", "ms", {OURS: fast, "patch by patch": slow})
    print(
        f"dense {fast:.0f} ms, patch by patch {slow:.0f} ms: {slow / fast:.0f}x; "
        f"largest difference {np.abs(array(dense(images))[0] - expected).max():.1e}"
    )


def attention() -> None:
    queries, keys = rng.normal(size=(2, 1, 128, 128, 64)).astype("float32")
    ContextualAttention()(queries, keys)


def sliding() -> None:
    model = SlidingWindow(three_stage_classifier())
    model.predict(rng.random((1, 1024, 1024, 3), np.float32), verbose=0)


def predict() -> None:
    from PIL import Image

    import keras_landmarks

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "large.png"
        blobs = Image.fromarray(rng.integers(256, size=(512, 512, 3), dtype="uint8"))
        blobs.resize((8192, 8192), Image.Resampling.BICUBIC).save(source, compress_level=1)
        keras_landmarks.predict("nuclei", source, Path(folder) / "results")


JOBS = {job.__name__: job for job in (speed, attention, sliding, predict)}


def main(names: list[str]) -> None:
    if names[:1] == ["--here"]:
        return JOBS[names[1]]()
    for name in names or JOBS:
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, __file__, "--here", name])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        print(
            f"{name}: peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB; "
            f"{wall:.0f} s with start-up ({cpu:.0f} s of CPU)"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
