"""Draws the guides' pictures from generated data: python -m docs.draw_pictures WORK [PAGE...]

A task's picture shows what its guide's first commands give. They run in WORK/PAGE, unless that
exists. phantoms.png shows pictures from the demo's `slices.png`.
"""

import base64
import io
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageDraw

import keras_landmarks
from examples.sample_data import draw_fish, random_shoal, xy
from keras_landmarks import layers
from keras_landmarks._reports.sheet import write_sheet
from keras_landmarks._tasks.findings import Picture
from keras_landmarks._tasks.pixels.pictures import outlines
from keras_landmarks.io import Video, read_rgb
from keras_landmarks.models import to_fully_convolutional

DOCS = Path(__file__).resolve().parent
WIDTH = 384
Pictures = dict[str, np.ndarray]


def run_example(page: str, work: Path) -> Path:
    if not (folder := work / page).exists():
        folder.mkdir(parents=True)
        (folder / "examples").symlink_to(DOCS.parent / "examples")
        commands = re.findall(r"(?s)```sh\n(.*?)```", (DOCS / f"{page}.md").read_text())[0]
        subprocess.run(["sh", "-ec", commands], cwd=folder, check=True)
    return folder


def of_report(folder: Path) -> Pictures:
    (report,) = folder.glob("*/report.html")
    found = re.findall(r'<img src="data:[^,]*,([^"]*)" alt="([^"]*)"', report.read_text())
    return {
        caption.split(":")[0]: np.array(Image.open(io.BytesIO(base64.b64decode(x))).convert("RGB"))
        for x, caption in found[:3]
    }


def sized(pixels: np.ndarray) -> np.ndarray:
    size = WIDTH, round(WIDTH * pixels.shape[0] / pixels.shape[1])
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST))


def glowing(image: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    glow = np.sqrt(heatmap / np.quantile(heatmap[heatmap > 1], 0.9)).clip(0, 1)
    return sized(np.uint8(image * 0.3 * (1 - glow) + glow * (255, 200, 40)))


def meshes(work: Path) -> Pictures:
    return dict(list(of_report(run_example("meshes", work)).items())[:1])


def photographs(work: Path) -> Pictures:
    return of_report(run_example("photographs", work))


def pose(work: Path) -> Pictures:
    return of_report(run_example("pose", work))


def pixels(work: Path) -> Pictures:
    return of_report(run_example("pixels", work))


def video(work: Path) -> Pictures:
    drawn = Video(run_example("video", work) / "tracks" / "circling.pose.mp4")
    return {f"Frame {number}": drawn.read(number) for number in (0, 25, 50)}


def instances(work: Path) -> Pictures:
    folder = run_example("instances", work)
    image = read_rgb(folder / "cells" / "new" / "new0.png")
    labels = np.array(Image.open(folder / "results" / "new0_labels.tif"))
    cast = keras_landmarks.load("nuclei_instances").network(image[None])
    heatmap = layers.VoteAggregation2D()(cast["probabilities"], cast["offsets"])
    return {
        "The image": sized(image),
        "Where its pixels vote": glowing(image, np.array(heatmap[0])),
        f"{labels.max()} objects": np.array(outlines(sized(image), sized(labels))),
    }


def votes(work: Path) -> Pictures:
    rng, zoom = np.random.default_rng(0), WIDTH // 64
    cells = np.moveaxis(np.indices((48, 64)), 0, -1)[..., None]
    offsets = np.array([[14, 33, 20], [14, 30, 50]]) - cells
    probabilities = np.float32(np.linalg.norm(offsets, axis=2) < 11)
    offsets = offsets + rng.normal(0, 1.2, offsets.shape)
    heatmaps = layers.VoteAggregation2D()(probabilities[None], offsets.reshape(1, 48, 64, 6))
    arrows = Image.fromarray(sized(np.uint8(probabilities * 110)))
    for row, column, landmark in rng.permutation(np.argwhere(probabilities))[:70]:
        ends = np.array([[0, 0], offsets[row, column, :, landmark]]) + np.array([row, column])
        ImageDraw.Draw(arrows).line([*(zoom * (ends[:, ::-1] + 0.5)).ravel()], "white")
    peaks = Image.fromarray(sized(np.uint8(255 * np.sqrt(heatmaps[0] / np.max(heatmaps)))))
    for row, column in np.array(layers.VotePeaks()(heatmaps)["points"][0]):
        ImageDraw.Draw(peaks).circle((zoom * (column + 0.5), zoom * (row + 0.5)), 4, "white")
    return {"The cells that vote, and some offsets": np.array(arrows), "Heatmaps": np.array(peaks)}


def nms(work: Path) -> Pictures:
    rng = np.random.default_rng(1)
    shoal = random_shoal(rng, 4)
    image = sized(np.array(draw_fish(rng, shoal)[0]))
    errors = rng.normal(0, 2.5, (40, 5, 2)) * rng.uniform(0, 1, (40, 1, 1))
    points = (xy(shoal).repeat(10, 0) + errors) * WIDTH / 256
    boxes = np.hstack([points.min(1) - 4, points.max(1) + 4])
    scores = 1 / (1 + errors.std((1, 2)))
    keypoints = np.dstack([points, np.ones((40, 5))])
    kept = layers.BatchKeypointNMS()(boxes[None], scores[None, :, None], keypoints[None])
    count = int(kept["num_detections"][0])

    def drawn(boxes: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
        pen = ImageDraw.Draw(picture := Image.fromarray(image))
        for box in boxes:
            pen.rectangle([*box], outline="black")
        for x, y, _ in keypoints.reshape(-1, 3):
            pen.circle((x, y), 2, "red")
        return np.array(picture)

    found = (np.array(kept[key][0, :count]) for key in ("boxes", "keypoints"))
    return {f"{len(boxes)} candidates": drawn(boxes, keypoints), f"{count} kept": drawn(*found)}


def patches(work: Path) -> Pictures:
    keras.utils.set_random_seed(0)
    rng, side = np.random.default_rng(1), 9
    image, mask = map(np.array, draw_fish(rng, random_shoal(rng, 5)))
    values = np.float32(image[None] / 255)
    cut = np.array(layers.PatchExtract(side, padding="same", flatten=False)(values)[0])
    stack = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.Flatten()]
    head = keras.layers.Dense(3, activation="softmax")
    classifier = keras.Sequential([keras.Input((side, side, 3)), *stack, head])
    classifier.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    classifier.fit(cut.reshape(-1, side, side, 3), mask.ravel(), 128, epochs=2, verbose=0)
    apart = cut[side // 2 :: side, side // 2 :: side]
    coarse = np.argmax(classifier(apart.reshape(-1, side, side, 3)), -1).reshape(apart.shape[:2])
    dense = np.argmax(to_fully_convolutional(classifier)(values)[0], -1)
    colours = np.uint8([[30, 30, 30], [90, 170, 255], [255, 160, 60]])
    return {
        "The image": sized(image),
        "One answer for each separate patch": sized(colours[coarse]),
        "One answer for each pixel, in one pass": sized(colours[dense]),
    }


PAGES = (meshes, photographs, pose, video, pixels, instances, votes, nms, patches)

if __name__ == "__main__":
    work, *names = sys.argv[1:]
    for draw in PAGES:
        if draw.__name__ in names or not names:
            sheet = [Picture(*pair) for pair in draw(Path(work)).items()]
            write_sheet(path := DOCS / f"{draw.__name__}.png", "Generated data", sheet, len(sheet))
            # A palette keeps the noisy grounds small.
            Image.open(path).quantize(255, Image.Quantize.FASTOCTREE).save(path, optimize=True)
