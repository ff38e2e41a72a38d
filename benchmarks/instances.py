"""Measures an instance model, and `InstanceSegmenter` in 3D.

python -m benchmarks.instances speed DATA [--model MODEL]   from pixels to labels, on `val`
python -m benchmarks.instances sizes DATA    `val` at half and twice its size, and in negative
python -m benchmarks.instances large         `predict` on 8192 x 8192, beside the untiled labels
python -m benchmarks.instances volumes       touching ellipsoids, through `fit`
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.pixels.instances.matching import match, mean_scores
from keras_landmarks._tasks.pixels.instances.tiles import segment_image
from keras_landmarks._workflows.predictors import open_predictor
from tests.drawn_objects import picture_of, touching_objects

prepare_tensorflow()


def val(data: Path) -> list[tuple[Image.Image, Image.Image]]:
    paths = sorted((data / "val" / "images").iterdir())
    return [(Image.open(x).convert("RGB"), Image.open(data / "val/labels" / x.name)) for x in paths]


def report(title: str, found: list[np.ndarray], truths: list[np.ndarray]) -> None:
    scores = mean_scores([match(a, np.int32(b)) for a, b in zip(found, truths, strict=True)])
    shown = (f"{name} {scores[name]:.3f}" for name in ("object_score", "count_error", "dice"))
    print(f"{title}: {', '.join(shown)}", flush=True)


def speed(given: argparse.Namespace) -> None:
    predictor = open_predictor(given.model)[1]
    images, truths = ([np.array(x) for x in side] for side in zip(*val(given.data), strict=True))
    passes = []
    for _ in range(3):
        began = time.perf_counter()
        found = [segment_image(predictor, image, Path()).labels for image in images]
        passes.append(time.perf_counter() - began)
    report(f"{min(passes):.2f} s for {len(images)} images", found, truths)


def sizes(given: argparse.Namespace) -> None:
    predictor, pairs = open_predictor(given.model)[1], val(given.data)
    truths = [np.array(mask) for _, mask in pairs]

    def labels_of(image: Image.Image, scale: float = 1) -> np.ndarray:
        size = [round(side * scale) for side in image.size]
        pixels = np.array(image.resize(size, Image.Resampling.BICUBIC))
        labels = Image.fromarray(segment_image(predictor, pixels, Path()).labels)
        return np.array(labels.resize(image.size, Image.Resampling.NEAREST))

    for scale in (0.5, 1, 2):
        report(f"at {scale} times the size", [labels_of(x, scale) for x, _ in pairs], truths)
    dark = [index for index, (image, _) in enumerate(pairs) if np.median(image) < 128]
    stretched = [np.array(pairs[x][0]) / np.max(pairs[x][0]) for x in dark]
    negatives = [Image.fromarray(np.uint8(230 - 180 * levels)) for levels in stretched]
    report("dark images in negative", list(map(labels_of, negatives)), [truths[x] for x in dark])


def large(given: argparse.Namespace) -> None:
    import keras_landmarks

    rng, side, cell = np.random.default_rng(0), 8192, 36
    truth, pixels = np.zeros((side, side), "int32"), np.zeros((side, side), "float32")
    rows, columns = np.indices((cell, cell))
    corners = np.argwhere(np.ones((side // cell,) * 2)) * cell
    for number, (top, left) in enumerate(rng.permutation(corners)[:50_000], 1):
        middle, radii = rng.uniform(14, 22, 2), rng.uniform(7, 12, 2)
        distance = np.hypot((rows - middle[0]) / radii[0], (columns - middle[1]) / radii[1])
        box = np.s_[top : top + cell, left : left + cell]
        truth[box], pixels[box] = number * (distance < 1), 90 / (1 + np.exp(12 * (distance - 1)))
    image = (pixels + rng.normal(10, 1.5, pixels.shape)).clip(0).astype("uint8")
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(image).save(source := Path(folder) / "large.png", compress_level=1)
        # A child would count this process's memory as its own, but a grandchild does not.
        command = ["-m", "keras_landmarks", "predict", given.model, source, "--output", folder]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", PEAK, sys.executable, *command], check=True)
        print(f"{time.perf_counter() - began:.0f} s")
        tiled = tifffile.imread(Path(folder) / "large_labels.tif").astype("int32")
    report(f"{tiled.max()} objects", [tiled], [truth])
    model = keras_landmarks.load(given.model).with_options(max_instances=60_000)
    whole = open_predictor(model)[1](
        {"images": np.broadcast_to(image[..., None], (1, side, side, 3))}
    )
    untiled = whole["labels"][0]
    same = match(tiled, untiled).ious == 1
    print(f"untiled: {untiled.max()} objects, of which {same.sum()} have the same pixels")
    print(f"{np.count_nonzero((tiled > 0) != (untiled > 0))} pixels differ in being background")


def volumes(given: argparse.Namespace) -> None:
    import keras

    from keras_landmarks.models import InstanceSegmenter, unet

    def drawn(grid: tuple[int, ...], count: int, objects: int) -> tuple[np.ndarray, np.ndarray]:
        pairs = [touching_objects(grid, objects, (3.5, 7), rng) for _ in range(count)]
        images = [picture_of(depth, rng)[..., None] for _, depth in pairs]
        return np.stack(images), np.stack([labels for labels, _ in pairs])

    rng = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    images, labels = drawn((32, 32, 32), 64, 24)
    model = InstanceSegmenter(unet((None, None, None, 1), widths=(24, 48)))
    model.compile()
    began = time.perf_counter()
    model.fit(images, {"labels": labels}, batch_size=2, epochs=given.epochs, verbose=0)
    title = f"after {time.perf_counter() - began:.0f} s"
    images, labels = drawn((40, 48, 56), 8, 80)
    report(title, list(model.predict(images, batch_size=1, verbose=0)["labels"]), list(labels))


PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(f"peak {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB")"""
JOBS = {job.__name__: job for job in (speed, sizes, large, volumes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--model", default="nuclei_instances")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()
    JOBS[arguments.job](arguments)
