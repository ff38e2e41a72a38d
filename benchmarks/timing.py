"""Times a call on any of Keras's backends, and on a GPU if the backend uses one."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from keras_landmarks._environment import prepare_tensorflow

prepare_tensorflow()

import keras  # noqa: E402

BACKEND = keras.backend.backend()


def as_deployed(function: Callable) -> Callable:
    """The function in a TensorFlow graph, under `jax.jit`, or as it is on PyTorch."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, autograph=False)
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    return function


@cache
def way_to_wait() -> Callable[[Any], Any]:
    """Returns a function that waits until the device has computed its argument."""
    if BACKEND == "jax":
        import jax

        return jax.block_until_ready
    if BACKEND == "torch":
        import torch

        is_asynchronous, wait = torch.accelerator.is_available(), torch.accelerator.synchronize
    else:
        import tensorflow as tf

        is_asynchronous = tf.config.list_physical_devices("GPU")
        wait = tf.test.experimental.sync_devices
    return lambda _: wait() if is_asynchronous else None


def milliseconds(function: Callable, *inputs: Any, calls: int) -> list[float]:
    wait, times = way_to_wait(), []
    wait(inputs)
    for _ in range(calls):
        start = time.perf_counter()
        wait(function(*inputs))
        times.append(1000 * (time.perf_counter() - start))
    return times


def timed(job: str, methods: dict[str, Callable], rounds: int, calls: int) -> list[dict[str, Any]]:
    """For each method, a row with its first call's time and the median of its later ones.

    Rounds alternate between the methods, so that all meet the same changes in the machine's speed.
    """
    times: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(rounds):
        for name, method in methods.items():
            times[name] += milliseconds(method, calls=calls)
    return [
        {"job": job, "method": name, "first_ms": first, "ms": float(np.median(later))}
        for name, (first, *later) in times.items()
    ]


def print_rows(rows: list[dict[str, Any]]) -> None:
    """A table, in which each job's last method is the one that the others are compared with."""
    last = {row["job"]: row["ms"] for row in rows}
    print("| job | method | first call, ms | median, ms | speed over the job's last method |")
    print("|---" * 5 + "|")
    for row in rows:
        figures = f"{row['first_ms']:.0f} | {row['ms']:.2f} | {last[row['job']] / row['ms']:.1f}x"
        print(f"| {row['job']} | {row['method']} | {figures} |")
