"""Time and peak memory of `train` and `predict` on 1000^3 16-bit scans.

    python benchmarks/large_scan.py

It writes two enlarged phantoms, of 2 GB each, to a temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PHANTOM_SIDE = 50
SIZE_MM = 24  # that of a mouse's head


def write_scans(folder: Path, factor: int, suffix: str, count: int = 2) -> None:
    from keras_landmarks._geometry.affines import compose
    from keras_landmarks._geometry.grids import voxels_to_cells
    from keras_landmarks.data import make_phantom
    from keras_landmarks.io import Scan, write_landmarks, write_scan

    for seed in range(count):
        scan, landmarks = make_phantom(seed, size_mm=SIZE_MM, spacing=SIZE_MM / PHANTOM_SIDE)
        slices = (scan.array.T * 10_000 + 5000).astype(np.uint16)
        array = slices.repeat(factor, 2).repeat(factor, 1).repeat(factor, 0).T
        affine = scan.affine @ compose(np.eye(3) / factor, voxels_to_cells(np.zeros(3), factor))
        write_scan(folder / f"scan_{seed}{suffix}", Scan(array, affine))
        write_landmarks(folder / f"scan_{seed}.mrk.json", landmarks)


def measure(*arguments: object) -> None:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "keras_landmarks", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments[0]} failed")
    seconds, gigabytes = time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9
    print(f"{arguments[0]}: {seconds:.0f} s, peak {gigabytes:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--factor", type=int, default=20, help="times 50 voxels a side")
    parser.add_argument("--format", default=".nii")
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write_to:
        return write_scans(options.write_to, options.factor, options.format)
    with tempfile.TemporaryDirectory() as name:
        data, run = Path(name) / "data", Path(name) / "run"
        # In another process, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, *sys.argv, "--write-to", data], check=True)
        measure("train", data, "--output", run, "--set", "training.steps=60")
        measure("predict", run, data / f"scan_0{options.format}", "--output", run / "points")


if __name__ == "__main__":
    main()
