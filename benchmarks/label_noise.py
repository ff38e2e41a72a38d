"""How far the labels of sharp landmarks lie from where the photographs themselves put them.

    python benchmarks/label_noise.py ../shared/data/fly_wing --landmarks 1 2 3 7 8 9 10

No model is involved. Each landmark's patches are shifted until they match their mean best, and the
shifts are the labels' noise, plus the error of this matching. The specimens must all lie alike.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from photographs import labelled
from PIL import Image

REACH = 8
STEPS = (1, 1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25)
MOVES = np.array(list(itertools.product((-1, 0, 1), repeat=2)))
WINDOW = np.exp(-np.square(np.indices((2 * REACH + 1,) * 2) - REACH).sum(0) / 50)


def patch(picture: Image.Image, point: np.ndarray) -> np.ndarray:
    box = (*(point[::-1] - REACH), *(point[::-1] + REACH + 1))
    values = np.asarray(picture.transform(WINDOW.shape, Image.EXTENT, box, Image.BILINEAR))
    values = (values - np.average(values, weights=WINDOW)) * WINDOW
    return values / np.linalg.norm(values)


def shifts_of(pictures: list[Image.Image], labels: np.ndarray) -> np.ndarray:
    points = labels.copy()
    for step in STEPS:
        mean = sum(map(patch, pictures, points))
        for picture, point in zip(pictures, points, strict=True):
            matches = [(patch(picture, point + step * move) * mean).sum() for move in MOVES]
            point += step * MOVES[np.argmax(matches)]
    return points - labels - np.median(points - labels, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--landmarks", type=int, nargs="+", required=True)
    arguments = parser.parse_args()
    train, val = (labelled(arguments.data / part) for part in ("train", "val"))
    pictures = [Image.open(path).convert("F") for path, _ in train + val]
    labels = np.array([points for _, points in train + val])
    shifts = np.array([shifts_of(pictures, labels[:, n - 1]) for n in arguments.landmarks])
    print(f"val: {np.linalg.norm(shifts[:, len(train) :], axis=-1).mean():.2f} px")


if __name__ == "__main__":
    main()
