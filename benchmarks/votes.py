"""`VoteAggregation3D` beside NumPy and PyTorch's `index_put_`, on the backend in KERAS_BACKEND.

python benchmarks/votes.py             times, first call included
python benchmarks/votes.py --dense     memory when every voxel of 200^3 votes

It needs only Keras, NumPy and the backend, and runs on a GPU if the backend finds one.
"""

import argparse
import gc
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from figures import OURS, record, resident_gb
from timing import BACKEND, as_deployed, keras, print_rows, timed, way_to_wait

from keras_landmarks.layers import VoteAggregation3D, VoteDecode

LANDMARKS = 3
# (side, votes): the main case, a tenth of its voxels, and ten times its votes.
CASES = [(300, 50_000), (139, 50_000), (300, 500_000)]
INTERPOLATIONS = ("nearest", "linear")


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


def torch_votes(probabilities: Any, offsets: Any) -> Any:
    import torch

    *voters, landmark = (probabilities[0, ..., 1:] >= 0.5).nonzero(as_tuple=True)
    moves = [offsets[(0, *voters, axis * LANDMARKS + landmark)] for axis in range(3)]
    targets = torch.stack(voters) + (torch.stack(moves) + 0.5).floor().long()
    inside = ((targets >= 0) & (targets < probabilities.shape[1])).all(0)
    heatmaps = probabilities.new_zeros((*probabilities.shape[1:-1], LANDMARKS))
    weights = probabilities[(0, *voters, 1 + landmark)]
    heatmaps.index_put_((*targets[:, inside], landmark[inside]), weights[inside], accumulate=True)
    return heatmaps[None]


def measure(cases: Sequence[tuple[int, int]] = CASES) -> list[dict[str, Any]]:
    """Rows of "job", "method", "first_ms" and "ms". Our methods' names start with `OURS`."""
    rows = []
    for side, count in cases:
        arrays = make_votes(side, count)
        tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
        methods = {
            f"{OURS}, {name}": as_deployed(VoteAggregation3D(interpolation=name))
            for name in INTERPOLATIONS
        }
        if BACKEND == "torch":
            methods["index_put_"] = torch_votes
        calls = {name: partial(method, *tensors) for name, method in methods.items()}
        calls["NumPy"] = partial(numpy_votes, *arrays)
        rows += timed(f"{count:,} votes in {side}^3", calls, rounds=6, calls=4)
        expected = numpy_votes(*arrays)
        for name in methods.keys() - {f"{OURS}, linear"}:
            found = keras.ops.convert_to_numpy(methods[name](*tensors))
            differ = found != expected
            np.testing.assert_allclose(found[differ], expected[differ], rtol=1e-4, err_msg=name)
    return rows


def added_megabytes(function: Callable, *inputs: Any) -> tuple[float, Any]:
    """What one call adds to the process's peak memory on the host, and its result."""
    gc.collect()  # JAX holds the arrays that it has copied until then.
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_gb("VmRSS")
    result = function(*inputs)
    way_to_wait()(result)
    return 1000 * (resident_gb() - before), result


def dense_case(name: str, side: int) -> None:
    """Every voxel votes for the centre. Allocators keep memory, so run one case a process."""
    probabilities = np.full((1, side, side, side, LANDMARKS), 0.7, np.float32)
    to_centre = side / 2 - np.stack(np.indices([side] * 3, np.float32), -1)
    arrays = probabilities, np.repeat(to_centre, LANDMARKS, -1)[None]
    tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
    way_to_wait()(tensors)
    if name == "VoteDecode":
        layer = VoteDecode(radius=6)
        run = as_deployed(lambda *votes: layer({"probabilities": votes[0], "offsets": votes[1]}))
    else:
        run = as_deployed(VoteAggregation3D(interpolation=name))
    start = time.perf_counter()
    added, result = added_megabytes(run, *tensors)
    seconds, inputs = time.perf_counter() - start, sum(x.nbytes for x in arrays) / 1e6
    if name == "VoteDecode":
        error = f"{np.abs(keras.ops.convert_to_numpy(result['points']) - side / 2).max():.0e} voxel"
    else:
        heatmaps = keras.ops.convert_to_numpy(result)
        added -= heatmaps.nbytes / 1e6
        error = f"{heatmaps.sum(dtype=float) / probabilities.sum(dtype=float) - 1:.4%}"
    print(f"| {name} | {added:.0f} | {added / inputs:.2f} | {error} | {seconds:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*INTERPOLATIONS, "VoteDecode"]
    parser.add_argument("--dense", nargs="?", const="all", choices=["all", *names])
    parser.add_argument("--side", type=int, default=200, help="of the grid, with --dense")
    options = parser.parse_args()
    if options.dense == "all":
        print("| layer | MB beyond inputs and output | over the inputs | error | first call, s |")
        print("|---" * 5 + "|", flush=True)
        for name in names:
            command = [sys.executable, __file__, "--dense", name, "--side", str(options.side)]
            subprocess.run(command, check=True)
        return None
    if options.dense:
        return dense_case(options.dense, options.side)

    rows = measure()
    print_rows(rows)
    for row in rows:
        if row["method"] in (f"{OURS}, nearest", "NumPy"):
            record(row["job"], "ms", {row["method"].split(",")[0]: row["ms"]})
    return None


if __name__ == "__main__":
    main()
