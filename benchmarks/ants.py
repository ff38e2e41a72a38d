"""Multi-atlas registration with ANTs (`pip install antspyx`): error and seconds a scan.

    python benchmarks/ants.py ../shared/data/mouse_skull/train ../shared/data/mouse_skull/val

Each atlas is registered to the scan (affine, then SyN), its landmarks follow, and the median of
the atlases is the answer. ANTs gets two favours that no user could give it, both from the scan's
true landmarks: it starts from the best rigid pose, and takes the best-fitting atlases first.
"""

# ruff: noqa: E402

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

# This file's name would hide the `ants` package. The checkout takes the place of its folder,
# so that an environment with ANTs needs our file readers' libraries, but no TensorFlow.
sys.path[0] = str(Path(__file__).resolve().parents[1])

import numpy as np

from benchmarks.figures import record, resident_gb
from keras_landmarks._files import write_json
from keras_landmarks._geometry.affines import best_fit, index_to_mm, mm_to_index, voxel_spacing
from keras_landmarks.io import read_landmarks, read_scan
from keras_landmarks.io.points.matching import match_by_name
from keras_landmarks.io.scan_folders import find_scans, scan_stem

#: The atlas is cut to its landmarks and this margin, which saves time and keeps limbs out.
MARGIN_VOXELS = 10
#: Metric -> histogram bins, or the radius of the window.
SAMPLING = {"mattes": 32, "meansquares": 1, "CC": 2}


def main() -> None:
    options = parse_options()
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = str(options.threads)
    os.environ["ANTS_RANDOM_SEED"] = "1"
    atlases, scans = find_scans(options.atlas_folder), find_scans(options.scan_folder)
    files = {s: read_landmarks(s.with_name(f"{scan_stem(s)}.mrk.json")) for s in atlases + scans}
    points = dict(zip(files, match_by_name(files)[1], strict=True))
    truth = np.array([points[scan] for scan in scans])
    best_first = {
        scan: sorted(
            (atlas for atlas in atlases if atlas != scan),
            key=lambda atlas, scan=scan: rigid_error(points[atlas], points[scan]),
        )
        for scan in scans
    }
    print("atlases  mean error mm  above 0.5 mm  wall s a scan  CPU s a scan", flush=True)
    rounds = []
    for rank in range(options.atlases):
        rounds.append([cached(best_first[s][rank], s, points, options) for s in scans])
        found = np.median([[run["points_mm"] for run in runs] for runs in rounds], axis=0)
        errors = np.linalg.norm(found - truth, axis=-1)
        wall, cpu = (
            sum(run[clock] for runs in rounds for run in runs) / len(scans)
            for clock in ("wall_s", "cpu_s")
        )
        print(
            f"{rank + 1:7}  {errors.mean():13.3f}  {(errors > 0.5).mean():12.1%}  "
            f"{wall:13.1f}  {cpu:12.1f}",
            flush=True,
        )
        if rank + 1 in (3, options.atlases):
            peer = f"ANTs, {rank + 1} atlases"
            record("45 landmarks in a skull", "mean error, mm", {peer: errors.mean()})
            record("45 landmarks in a skull", "CPU seconds", {peer: cpu})
    peak = max(run["peak_gb"] for runs in rounds for run in runs)
    record("45 landmarks in a skull", "peak memory, GB", {"ANTs": peak})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("atlas_folder", type=Path)
    parser.add_argument("scan_folder", type=Path)
    parser.add_argument("--atlases", type=int, default=3, help="reports 1 up to this many")
    parser.add_argument("--spacing", type=float, help="voxel size in mm (default: the scans' own)")
    parser.add_argument("--metric", choices=SAMPLING, default="mattes", help="SyN's metric")
    parser.add_argument(
        "--iterations",
        type=int,
        nargs="+",
        default=[40, 20, 0],
        help="SyN at 1/4, 1/2 and full size",
    )
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--cache", type=Path, help="a folder that keeps each registration's result")
    return parser.parse_args()


def rigid_error(source: np.ndarray, target: np.ndarray) -> float:
    return np.linalg.norm(index_to_mm(source, best_fit(source, target)) - target, axis=1).mean()


def cached(atlas: Path, scan: Path, points: dict, options: argparse.Namespace) -> dict:
    settings = [options.spacing, options.metric, *options.iterations, options.threads]
    name = "+".join(map(str, [scan_stem(scan), scan_stem(atlas), *settings]))
    if options.cache and (options.cache / f"{name}.json").exists():
        return json.loads((options.cache / f"{name}.json").read_text())
    run = register(atlas, scan, points, options)
    if options.cache:
        write_json(options.cache / f"{name}.json", run)
    return run


def register(atlas: Path, scan: Path, points: dict, options: argparse.Namespace) -> dict:
    """The atlas is the fixed image, so the forward transform carries its points into the scan."""
    import ants  # After the number of threads is set.
    import pandas as pd

    def load(path: Path, around: np.ndarray | None = None) -> "ants.ANTsImage":
        array, affine = read_scan(path)
        spacing, origin = voxel_spacing(affine), affine[:3, 3]
        if around is not None:
            indices = mm_to_index(around, affine).round().astype(int)
            low = np.maximum(indices.min(axis=0) - MARGIN_VOXELS, 0)
            array = array[tuple(map(slice, low, indices.max(axis=0) + MARGIN_VOXELS + 1))]
            origin = index_to_mm(low, affine)
        image = ants.from_numpy(
            array.astype(np.float32), origin.tolist(), spacing.tolist(), affine[:3, :3] / spacing
        )
        return (
            ants.resample_image(image, [options.spacing] * 3, False, 0)
            if options.spacing
            else image
        )

    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        # Rotating about the specimen, not the world's origin, keeps the affine stage well scaled.
        rigid, centre = best_fit(points[atlas], points[scan]), points[atlas].mean(axis=0)
        start = ants.create_ants_transform(
            matrix=rigid[:3, :3], center=centre, translation=index_to_mm(centre, rigid) - centre
        )
        ants.write_transform(start, f"{folder}/start.mat")
        result = ants.registration(
            load(atlas, around=points[atlas]),
            load(scan),
            "SyN",
            initial_transform=[f"{folder}/start.mat"],
            outprefix=f"{folder}/",
            syn_metric=options.metric,
            syn_sampling=SAMPLING[options.metric],
            reg_iterations=options.iterations,
        )
        moved = ants.apply_transforms_to_points(
            3, pd.DataFrame(points[atlas], columns=list("xyz")), result["fwdtransforms"]
        )
    return {
        "points_mm": moved.to_numpy().tolist(),
        "wall_s": time.perf_counter() - wall,
        "cpu_s": time.process_time() - cpu,
        "peak_gb": resident_gb(),
    }


if __name__ == "__main__":
    main()
