"""Speed and memory of the patch layers and of dense models.

    python benchmarks/patches.py [speed] [attention] [sliding] [predict]

With no argument, all four run. Each runs in a process of its own, so that its peak memory is its
own. Set TF_CPU_ALLOCATOR_USE_BFC=false to time TensorFlow's default allocator.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from figures import OURS, record
from PIL import Image

from keras_landmarks._environment import prepare_tensorflow

PATCH = 31
rng = np.random.default_rng(0)


def best_ms(function: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):  # The first run traces.
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return 1000 * min(times[1:])


def three_stage_classifier() -> Any:
    import keras
    from keras import layers

    model = keras.Sequential([keras.Input((PATCH, PATCH, 3))])
    for filters in (16, 32, 64):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    for layer in (layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(2, "softmax")):
        model.add(layer)
    return model


def speed() -> None:
    import tensorflow as tf

    from keras_landmarks.layers import PatchExtract
    from keras_landmarks.models import to_fully_convolutional

    features = tf.constant(rng.normal(size=(8, 32, 32, 192)), tf.float32)
    ours = tf.function(PatchExtract(3, padding="same"))
    theirs = tf.function(
        lambda x: tf.image.extract_patches(x, [1, 3, 3, 1], [1] * 4, [1] * 4, "SAME")
    )
    fast, slow = (best_ms(lambda f=f: f(features), 100) for f in (ours, theirs))
    record("3 x 3 patches of 8 x 32 x 32 x 192", "ms", {OURS: fast, "tf.image": slow})
    print(
        f"PatchExtract {fast:.1f} ms, tf.image.extract_patches {slow:.1f} ms: {slow / fast:.1f}x; "
        f"identical: {np.array_equal(ours(features), theirs(features))}"
    )

    classifier = three_stage_classifier()
    dense, classify = tf.function(to_fully_convolutional(classifier)), tf.function(classifier)
    image = rng.random((256, 256, 3), np.float32)
    padded = np.pad(image, [(PATCH // 2,) * 2] * 2 + [(0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (PATCH, PATCH, 3))[:, :, 0]
    expected = [classify(tf.constant(row)) for row in patches]
    # The classifier at its best: its fastest batch of 256, without the time to cut the patches out.
    batch = tf.constant(patches[0])
    slow = len(patches) * best_ms(lambda: classify(batch), 30)
    images = tf.constant(image[None])
    fast = best_ms(lambda: dense(images), 10)
    record("a 31 x 31 classifier over 256 x 256", "ms", {OURS: fast, "patch by patch": slow})
    print(
        f"dense {fast:.0f} ms, patch by patch {slow:.0f} ms: {slow / fast:.0f}x; "
        f"largest difference {np.abs(dense(images)[0] - np.array(expected)).max():.1e}"
    )


def attention() -> None:
    from keras_landmarks.layers import ContextualAttention

    queries, keys = rng.normal(size=(2, 1, 128, 128, 64)).astype("float32")
    ContextualAttention()(queries, keys)


def sliding() -> None:
    from keras_landmarks.models import SlidingWindow

    model = SlidingWindow(three_stage_classifier())
    model.predict(rng.random((1, 1024, 1024, 3), np.float32), verbose=0)


def predict() -> None:
    import keras_landmarks

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "large.png"
        blobs = Image.fromarray(rng.integers(256, size=(512, 512, 3), dtype="uint8"))
        blobs.resize((8192, 8192), Image.Resampling.BICUBIC).save(source, compress_level=1)
        keras_landmarks.predict("nuclei", source, Path(folder) / "results")


JOBS = {job.__name__: job for job in (speed, attention, sliding, predict)}


def main(names: list[str]) -> None:
    prepare_tensorflow()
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
