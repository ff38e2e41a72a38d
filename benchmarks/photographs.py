"""Scores a model of photographs as they are, mirrored, turned and resized, and on other pictures.

    python benchmarks/photographs.py MODEL ../shared/data/fly_wing/val [--others FOLDER ...]
    python benchmarks/photographs.py --labels LABELS.json ../shared/data/fly_wing

The second form writes the labels of `train` and `val` for `dlib_peer.py`.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._geometry.affines import mm_to_index
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.landmarks.photographs.examples import load_labelled
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.scores import worst_in_doubt
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.io import read_rgb
from keras_landmarks.io.images.read import find_images

#: A picture, its points as (row, column), and the size of its pixels in the original's.
Changed = tuple[np.ndarray, np.ndarray, float]
#: A found point is confidently wrong if it is this many radii, and this share of the shape, off.
WRONG_RADII, WRONG_SHARE = 3, 0.1
OTHERS_A_FOLDER = 30


def labelled(folder: Path) -> list[tuple[Path, np.ndarray]]:
    cases = load_labelled(LandmarksData(path=folder), {})
    return [(case.source, mm_to_index(case.points, case.affine)) for case in cases]


def mirrored(pixels: np.ndarray, points: np.ndarray) -> Changed:
    return pixels[:, ::-1], points * (1, -1) + (0, pixels.shape[1] - 1), 1


def turned(pixels: np.ndarray, points: np.ndarray, degrees: float, fill: str) -> Changed:
    picture = Image.fromarray(pixels).rotate(degrees, Image.BICUBIC, expand=True, fillcolor=fill)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    arms = (points - np.subtract(pixels.shape[:2], 1) / 2) @ [[cosine, sine], [-sine, cosine]]
    return np.asarray(picture), arms + np.subtract(picture.size[::-1], 1) / 2, 1


def resized(pixels: np.ndarray, points: np.ndarray, factor: float) -> Changed:
    size = np.round(np.multiply(pixels.shape[:2], factor)).astype(int)
    picture = Image.fromarray(pixels).resize(tuple(size[::-1]), Image.BICUBIC)
    return np.asarray(picture), (points + 0.5) * size / pixels.shape[:2] - 0.5, 1 / factor


def framed(pixels: np.ndarray, points: np.ndarray) -> Changed:
    height, width, _ = pixels.shape
    margins = [(height // 4, height * 3 // 4), (width * 3 // 4, width // 4), (0, 0)]
    return np.pad(pixels, margins, constant_values=230), np.add(points, np.array(margins)[:2, 0]), 1


def changes(rng: np.random.Generator) -> dict[str, Callable[..., Changed]]:
    def any_turn(pixels: np.ndarray, points: np.ndarray, fill: str = "black") -> Changed:
        return turned(pixels, points, rng.uniform(0, 360), fill)

    return {
        "as it is": lambda pixels, points: (pixels, points, 1),
        "mirrored": mirrored,
        "turned by any angle, on black": any_turn,
        "turned by any angle, on white": lambda *both: any_turn(*both, "white"),
        "mirrored and turned": lambda *both: any_turn(*mirrored(*both)[:2]),
        "three times the pixels across": lambda *both: resized(*both, 3),
        "in a frame twice as large": framed,
    }


def score(predictor: Predictor, examples: list, name: str, change: Callable) -> None:
    rows = []
    for path, labels in examples:
        pixels, points, unit = change(read_rgb(path), labels)
        found = {key: value[0] for key, value in predictor({"images": pixels[None]}).items()}
        errors = np.linalg.norm(found["points"] - points, axis=1)
        far = errors > np.maximum(
            WRONG_RADII * found["radius"], WRONG_SHARE * np.ptp(points, 0).max()
        )
        rows.append([errors * unit, found["radius"] * unit, found["found"], far & found["found"]])
    errors, radii, found, wrong = np.concatenate(rows, axis=1)
    print(
        f"| {name} | {errors.mean():.2f} | {found.mean():.1%} | {wrong.sum():.0f} | "
        f"{np.mean(errors <= radii):.1%} | {radii.mean():.2f} | "
        f"{worst_in_doubt(errors, radii):.0%} |"
    )


def count_found(predictor: Predictor, folders: list[Path], rng: np.random.Generator) -> None:
    shape = (480, 640, 3)
    ramp = np.broadcast_to(np.linspace(0, 255, 640)[:, None], shape)
    empty = [np.full(shape, level) for level in (0, 128, 230, 255)]
    empty += [rng.integers(0, top, shape) for top in (10, 256)] + [ramp]
    sets = {x.as_posix(): [*map(read_rgb, find_images(x)[:OTHERS_A_FOLDER])] for x in folders}
    for name, pictures in ({"blank, noise or a ramp": empty} | sets).items():
        count = sum(predictor({"images": x[None]})["found"].any() for x in pictures)
        print(f"{name}: points found in {count} of {len(pictures)}")


def time_large(model: str, path: Path) -> None:
    """Times what `predict` does for one file: reading, the model, the TPS file and the pictures."""
    task, predictor = open_predictor(model)
    with tempfile.TemporaryDirectory() as scratch:
        folder, small = Path(scratch), Image.open(path).convert("RGB")
        factor = np.sqrt(24e6 / (small.width * small.height))
        small.resize([round(side * factor) for side in small.size]).save(
            folder / "a.jpg", quality=92
        )
        data, seconds = task.data_settings(folder, {}), []
        for source in [path, *[folder / "a.jpg"] * 5]:
            began = time.perf_counter()
            task.predict(predictor, source, folder, data)
            seconds.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"24 megapixels: {np.median(seconds[1:]):.2f} s and {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("data", type=Path)
    parser.add_argument("--others", type=Path, nargs="*", default=[])
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--large", action="store_true", help="only time a 24-megapixel copy")
    arguments = parser.parse_args()
    if arguments.labels:
        parts = {
            part: [
                [str(x), (at[:, ::-1] + 0.5).tolist()] for x, at in labelled(arguments.data / part)
            ]
            for part in ("train", "val")
        }
        arguments.labels.write_text(json.dumps(parts))
        return
    prepare_tensorflow()
    examples, rng = labelled(arguments.data), np.random.default_rng(0)
    if arguments.large:
        time_large(arguments.model, examples[0][0])
        return
    _, predictor = open_predictor(arguments.model)
    print("| `val` | error | found | confidently wrong | within radius | radius | worst in doubt |")
    print("|---" * 7 + "|")
    for name, change in changes(rng).items():
        score(predictor, examples, name, change)
    count_found(predictor, arguments.others, rng)


if __name__ == "__main__":
    main()
