"""Trains, scores and times StarDist on the nuclei, in its own environment.

    python benchmarks/stardist_peer.py DATA FOLDER --minutes 20 [--filters 16 --rate 0.002]

Without `--minutes`, the model in FOLDER is scored again. Start-up and the search for its two
thresholds are not counted as training, which favours the peer.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from csbdeep.utils import normalize
from PIL import Image
from stardist.matching import matching
from stardist.models import Config2D, StarDist2D


def read(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    paths = sorted((folder / "images").iterdir())
    images = [np.array(Image.open(path).convert("RGB")) for path in paths]
    return images, [np.array(Image.open(folder / "labels" / path.name)) for path in paths]


def normalised(image: np.ndarray) -> np.ndarray:
    return normalize(image, 1, 99.8, axis=(0, 1))


class Deadline(keras.callbacks.Callback):
    """Warms the learning rate up, lowers it to zero by the deadline, and stops there."""

    def __init__(self, seconds: float, rate: float) -> None:
        super().__init__()
        self.seconds, self.rate, self.began = seconds, rate, 0.0

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.began = self.began or time.monotonic()
        done = (time.monotonic() - self.began) / self.seconds
        self.model.optimizer.learning_rate = self.rate * np.clip(
            min(50 * done, 1.5 - 1.5 * done), 0, 1
        )
        self.model.stop_training = done >= 1


def train(given: argparse.Namespace) -> None:
    images, masks = read(given.data / "train")
    images, rng = [normalised(image) for image in images], np.random.default_rng(0)

    def augmented(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        turns, step = rng.integers(4), rng.choice([-1, 1])
        image, mask = (np.rot90(array, turns)[::step] for array in (image, mask))
        image = image * rng.uniform(0.6, 1.6) + rng.uniform(-0.1, 0.1)
        return image + rng.normal(0, 0.02 * rng.random(), (*mask.shape, 1)), mask

    config = Config2D(
        n_channel_in=3,
        grid=(2, 2),
        unet_n_filter_base=given.filters,
        net_conv_after_unet=4 * given.filters,
        unet_batch_norm=given.batch_norm,
        train_patch_size=(128, 128),
        train_learning_rate=given.rate / 50,
        train_reduce_lr=None,
        train_tensorboard=False,
        train_checkpoint=None,
        train_checkpoint_epoch=None,
    )
    model = StarDist2D(config, name=given.folder.name, basedir=str(given.folder.parent))
    model.prepare_for_training()
    model.callbacks.append(Deadline(60 * given.minutes, given.rate))
    checked = images[:2], masks[:2]
    model.train(images, masks, checked, augmenter=augmented, epochs=1, steps_per_epoch=10**6)
    model.optimize_thresholds(images[::6], masks[::6])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--filters", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.001)
    parser.add_argument("--batch-norm", action="store_true")
    given = parser.parse_args()
    if given.minutes:
        train(given)
    model = StarDist2D(None, name=given.folder.name, basedir=str(given.folder.parent))
    images, masks = read(given.data / "val")
    passes = []
    for _ in range(3):
        began = time.perf_counter()
        found = [model.predict_instances(normalised(image))[0] for image in images]
        passes.append(time.perf_counter() - began)
    scores = [matching(*pair, thresh=0.5) for pair in zip(masks, found, strict=True)]
    print(f"score {np.mean([x.accuracy for x in scores]):.3f}")
    print(f"count error {np.mean([abs(x.n_pred - x.n_true) / x.n_true for x in scores]):.1%}")
    print(f"{min(passes):.2f} s for {len(images)} images, from pixels to labels")


if __name__ == "__main__":
    main()
