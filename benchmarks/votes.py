"""`VoteAggregation3D` beside NumPy and the memory floor, with and without the reusing allocator.

python benchmarks/votes.py
"""

import argparse
import os
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from figures import OURS, record, resident_gb

LANDMARKS = 3
# (side, votes): the main case, a tenth of its voxels, and ten times its votes.
CASES = [(300, 50_000), (139, 50_000), (300, 500_000)]


def make_votes(side: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A ball of voters around each landmark, with background first, as a network gives them."""
    rng = np.random.default_rng(0)
    probabilities = np.full((1, side, side, side, 1 + LANDMARKS), 0.01, np.float32)
    probabilities[..., 0] = 0.97
    offsets = np.full((1, side, side, side, 3 * LANDMARKS), 0.5, np.float32)
    radius = (count / LANDMARKS * 3 / (4 * np.pi)) ** (1 / 3)
    steps = np.indices([2 * int(radius) + 1] * 3).reshape(3, -1).T - int(radius)
    steps = steps[np.linalg.norm(steps, axis=1) <= radius]
    for landmark in range(LANDMARKS):
        voters = tuple((rng.integers(radius + 1, side - radius - 1, 3) + steps).T)
        probabilities[(0, *voters, 1 + landmark)] = rng.uniform(0.5, 1, len(steps))
        offsets[0, ..., landmark::LANDMARKS][voters] = rng.normal(-steps, 1)
    return probabilities, offsets


def numpy_votes(probabilities: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    *voters, landmark = np.nonzero(probabilities[0, ..., 1:] >= 0.5)
    moves = [offsets[(0, *voters, axis * LANDMARKS + landmark)] for axis in range(3)]
    targets = np.array(voters) + np.floor(np.array(moves) + 0.5).astype(int)
    inside = np.all((targets >= 0) & (targets < probabilities.shape[1]), axis=0)
    heatmaps = np.zeros((*probabilities.shape[1:-1], LANDMARKS), np.float32)
    weights = probabilities[(0, *voters, 1 + landmark)]
    np.add.at(heatmaps, (*targets[:, inside], landmark[inside]), weights[inside])
    return heatmaps[None]


def milliseconds(function: Callable, *inputs: object) -> float:
    function(*inputs)
    return 1000 * float(np.median(timeit.repeat(lambda: function(*inputs), number=1, repeat=7)))


def peak_megabytes(function: Callable, *inputs: object) -> float:
    """What one call adds to the process, its output included."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_gb("VmRSS")
    function(*inputs)
    return 1000 * (resident_gb() - before)


def run_cases() -> None:
    import tensorflow as tf

    from keras_landmarks.layers import VoteAggregation3D

    specs = [tf.TensorSpec([None] * 4 + [size]) for size in (1 + LANDMARKS, 3 * LANDMARKS)]
    nearest, linear = (
        tf.function(VoteAggregation3D(interpolation=name), input_signature=specs)
        for name in ("nearest", "linear")
    )

    @tf.function(input_signature=specs[:1])
    def floor(probabilities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        shape = tf.concat([tf.shape(probabilities)[:-1], [LANDMARKS]], 0)
        return tf.reduce_max(probabilities), tf.zeros(shape)

    linear(*make_votes(20, 100))
    print(
        "| grid | votes | NumPy | nearest | linear | floor | NumPy / nearest |\n" + "|---" * 7 + "|"
    )
    memory = ""
    for side, count in CASES:
        arrays = make_votes(side, count)
        tensors = [tf.constant(array) for array in arrays]
        job = f"{count:,} votes in {side}^3"
        if not memory:
            ours, theirs = peak_megabytes(linear, *tensors), peak_megabytes(numpy_votes, *arrays)
            record(job, "added memory, MB", {OURS: ours, "NumPy": theirs})
            output = side**3 * LANDMARKS * 4 / 1e6
            memory = f"At {side}^3, {ours - output:.0f} MB beyond the {output:.0f} MB output."
        np.testing.assert_allclose(nearest(*tensors), numpy_votes(*arrays), rtol=1e-4)
        times = [milliseconds(numpy_votes, *arrays)]
        times += [milliseconds(nearest, *tensors), milliseconds(linear, *tensors)]
        times.append(milliseconds(floor, tensors[0]))
        record(job, "ms", {OURS: times[1], "NumPy": times[0]})
        cells = " | ".join(f"{time:.1f}" for time in times)
        votes = np.count_nonzero(arrays[0][..., 1:] >= 0.5)
        print(f"| {side}^3 | {votes:,} | {cells} | {times[0] / times[1]:.1f} |", flush=True)
    print(memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--here", action="store_true", help="only with the environment as it is")
    if parser.parse_args().here:
        return run_cases()
    for reusing in ("true", "false"):
        print(f"\nTF_CPU_ALLOCATOR_USE_BFC={reusing}, median milliseconds", flush=True)
        settings = {"TF_CPU_ALLOCATOR_USE_BFC": reusing, "TF_CPP_MIN_LOG_LEVEL": "3"}
        subprocess.run([sys.executable, __file__, "--here"], env=os.environ | settings, check=True)


if __name__ == "__main__":
    main()
