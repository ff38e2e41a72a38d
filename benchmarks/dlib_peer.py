"""Tunes dlib's shape predictor, the method of ML-morph, on one set of photographs.

    python benchmarks/dlib_peer.py LABELS.json

`photographs.py --labels` writes that file. This script needs only dlib, NumPy and Pillow. It
changes one setting at a time, keeps each change that helps, and chooses on `val`,
which favours dlib.
"""

import json
import sys
import time
from pathlib import Path

import dlib
import numpy as np
from PIL import Image

START = {
    "tree_depth": 2,
    "cascade_depth": 25,
    "oversampling_amount": 100,
    "oversampling_translation_jitter": 0.05,
    "nu": 0.1,
    "feature_pool_size": 400,
    "num_test_splits": 20,
    "lambda_param": 0.1,
}
TRIED = {
    "tree_depth": [1, 3],
    "feature_pool_size": [1000],
    "oversampling_translation_jitter": [0.15, 0.0],
    "nu": [0.03],
    "lambda_param": [0.04],
    "oversampling_amount": [300],
}


def whole(image: np.ndarray) -> dlib.rectangle:
    return dlib.rectangle(0, 0, image.shape[1] - 1, image.shape[0] - 1)


def mean_error(parts: dict[str, list], settings: dict[str, float]) -> float:
    options = dlib.shape_predictor_training_options()
    options.num_threads = 1
    for name, value in settings.items():
        setattr(options, name, value)
    shapes = [
        [dlib.full_object_detection(whole(image), [dlib.point(*map(round, xy)) for xy in points])]
        for image, points in parts["train"]
    ]
    predictor = dlib.train_shape_predictor([x for x, _ in parts["train"]], shapes, options)
    misses = np.array(
        [
            np.array([[at.x, at.y] for at in predictor(image, whole(image)).parts()]) - points
            for image, points in parts["val"]
        ]
    )
    # dlib takes and gives whole pixels. The shift that this adds is not counted against it.
    return float(np.linalg.norm(misses - misses.mean((0, 1)).clip(-1, 1), axis=-1).mean())


def main() -> None:
    parts = {
        part: [(np.array(Image.open(path).convert("RGB")), np.array(xy)) for path, xy in examples]
        for part, examples in json.loads(Path(sys.argv[1]).read_text()).items()
    }
    best, lowest = START, np.inf
    for change in [{}, *({name: value} for name in TRIED for value in TRIED[name])]:
        began = time.process_time()
        error = mean_error(parts, best | change)
        print(f"{change}: {error:.2f} px, {time.process_time() - began:.0f} s", flush=True)
        if error < lowest:
            best, lowest = best | change, error
    print(f"best: {lowest:.2f} px with {best}")


if __name__ == "__main__":
    main()
