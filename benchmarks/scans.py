"""How a scan model holds up when scans are turned, rescaled, cropped, padded, spoilt or empty.

python benchmarks/scans.py mouse_skull ../shared/data/mouse_skull/val

The model may be an export. The changes to Hounsfield units expect scans of 8 bits.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from figures import OURS, record, resident_gb

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._geometry.affines import compose, depth_inside_mm, index_to_mm, mm_to_index
from keras_landmarks._tasks.landmarks.examples import load_labelled
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.io import Scan, read_scan

Specimen = tuple[Scan, np.ndarray]
CLEARLY_MM = 1.0
AIR, PADDING, SATURATED, METAL = -1000, -3024, 3071, 30000


def plain(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    return scan, points


def turned(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """The voxels resampled after a uniformly random rotation, on a grid that holds them all."""
    turn = np.linalg.qr(rng.normal(size=(3, 3))).Q
    turn *= np.linalg.det(turn)
    shape = np.array(scan.array.shape)
    new_shape = np.ceil(np.abs(turn.T) @ shape).astype(int)
    to_old = compose(turn, (shape - 1) / 2 - turn @ (new_shape - 1) / 2)
    move = sitk.AffineTransform(turn.ravel().tolist(), to_old[:3, 3].tolist())
    image = sitk.GetImageFromArray(scan.array.T.astype(np.float32))
    array = sitk.GetArrayFromImage(sitk.Resample(image, new_shape.tolist(), move)).T
    return Scan(array, scan.affine), index_to_mm(
        mm_to_index(points, scan.affine @ to_old), scan.affine
    )


def rescaled(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    return Scan(scan.array * rng.uniform(5, 200) - 1000, scan.affine), points


def thickened(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    array = scan.array[:, :, : scan.array.shape[2] // 2 * 2].astype(np.float32)
    affine = scan.affine @ compose(np.diag([1, 1, 2]), (0, 0, 0.5))
    return Scan((array[:, :, ::2] + array[:, :, 1::2]) / 2, affine), points


def cropped(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """A third of the landmarks' extent cut away, from a random side."""
    axis, start = rng.integers(3), np.zeros(3)
    along = mm_to_index(points, scan.affine)[:, axis]
    low, high = np.nanmin(along), np.nanmax(along)
    kept = range(round(high - (high - low) / 3))
    if rng.integers(2):
        kept = range(round(low + (high - low) / 3), scan.array.shape[axis])
    start[axis] = kept.start
    return Scan(scan.array.take(kept, axis), scan.affine @ compose(np.eye(3), start)), points


def noise(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """White or smoothed noise. Every point counts as outside."""
    image = sitk.GetImageFromArray(rng.normal(size=scan.array.shape).astype(np.float32))
    if sigma := rng.choice([0, 1.5, 4]):
        image = sitk.SmoothingRecursiveGaussian(image, float(sigma))
    return Scan(sitk.GetArrayFromImage(image), scan.affine), points + 1e6


def empty(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """Air, flat or noisy, in a round field of view."""
    air = Scan(rng.normal(0, rng.choice([0, 1]), scan.array.shape), scan.affine)
    return round_view(air, points + 1e6, rng)


def padded_rim(
    scan: Scan, points: np.ndarray, rng: np.random.Generator, value: float = PADDING
) -> Specimen:
    width = 10
    array = np.pad(_hounsfield(scan), width, constant_values=value)
    return Scan(array, scan.affine @ compose(np.eye(3), np.full(3, -width))), points


def bright_rim(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    return padded_rim(scan, points, rng, rng.choice([0, SATURATED, 32767]))


def round_view(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """The corners of each slice, 28% of it, hold padding."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, size) for size in scan.array.shape[:2]), indexing="ij")
    radii = np.hypot(x, y)
    array = _hounsfield(scan)
    array[radii > np.quantile(radii, 0.72)] = PADDING
    return Scan(array, scan.affine), points


def metal_pin(
    scan: Scan, points: np.ndarray, rng: np.random.Generator, value: float = METAL
) -> Specimen:
    """Through the landmarks' centre in any direction, as long as they spread and 5% as thick."""
    indices = mm_to_index(points, scan.affine)
    centre = np.nanmean(indices, 0)
    half = np.nanmax(np.linalg.norm(indices - centre, axis=1))
    direction = rng.normal(size=3)
    offsets = np.moveaxis(np.indices(scan.array.shape, np.float32), 0, -1) - centre
    along = offsets @ (direction / np.linalg.norm(direction))
    inside = (np.sum(offsets**2, -1) - along**2 < (0.05 * half) ** 2) & (np.abs(along) < half)
    return Scan(np.where(inside, value, _hounsfield(scan)), scan.affine), points


def saturated_pin(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """At the top of a scale of 12 bits, which the teeth reach too."""
    return metal_pin(scan, points, rng, SATURATED)


def bad_voxels(scan: Scan, points: np.ndarray, rng: np.random.Generator) -> Specimen:
    """One voxel in a thousand is hot, dead or NaN."""
    array = _hounsfield(scan)
    bad = rng.random(array.shape) < 0.001
    array[bad] = rng.choice([32767, -32768, np.nan], bad.sum())
    return Scan(array, scan.affine), points


def _hounsfield(scan: Scan) -> np.ndarray:
    return scan.array.astype(np.float32) * 16 + AIR


CHANGES = {
    change.__name__: change
    for change in (
        *(plain, turned, rescaled, thickened, cropped, noise, empty),
        *(padded_rim, bright_rim, round_view, metal_pin, saturated_pin, bad_voxels),
    )
}


def measure(predictor: Callable, specimens: list[Specimen], change: str) -> str:
    rows, seconds, cpu_seconds = [], [], []
    for scan, points in specimens:
        began, cpu_began = time.perf_counter(), time.process_time()
        outputs = predictor(model_inputs(scan))
        seconds.append(time.perf_counter() - began)
        cpu_seconds.append(time.process_time() - cpu_began)
        errors = np.linalg.norm(outputs["points_mm"][0] - points, axis=1)
        depths = depth_inside_mm(points, scan.array.shape, scan.affine)
        rows.append(np.stack([errors, depths, outputs["found"][0], outputs["radius_mm"][0]]))
    errors, depths, found, radii = np.concatenate(rows, 1)
    if change == "plain":
        record("45 landmarks in a skull", "mean error, mm", {OURS: errors.mean()})
        record("45 landmarks in a skull", "CPU seconds", {OURS: np.median(cpu_seconds)})
        record("45 landmarks in a skull", "peak memory, GB", {OURS: resident_gb()})
    seen = depths > -CLEARLY_MM / 4
    columns = [
        (errors[seen], ".3f"),
        (errors[seen] > 0.5, ".1%"),
        (found[depths > CLEARLY_MM], ".1%"),
        (1 - found[depths < -CLEARLY_MM], ".1%"),
        (errors[seen] <= radii[seen], ".1%"),
        (radii[seen], ".3f"),
    ]
    cells = [format(values.mean(), style) if values.size else "" for values, style in columns]
    return " | ".join([*cells, f"{np.median(seconds):.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--repeats", type=int, default=2, help="random draws of each change")
    arguments = parser.parse_args()
    prepare_tensorflow()
    _, predictor = open_predictor(arguments.model)
    cases = load_labelled(LandmarksData(path=arguments.data), predictor.metadata["names"]).cases
    originals = [(read_scan(case.source), case.points) for case in cases]
    print(
        "| scans | mean error (mm) | above 0.5 mm | inside, found | outside, not found "
        "| within radius | mean radius (mm) | seconds |\n" + "|---" * 8 + "|"
    )
    for name in arguments.changes:
        rng = np.random.default_rng(0)
        repeats = arguments.repeats if name in ("turned", "cropped", "noise") else 1
        specimens = [CHANGES[name](*original, rng) for original in originals * repeats]
        print(f"| {name} | {measure(predictor, specimens, name)} |", flush=True)


if __name__ == "__main__":
    main()
