"""Dice and IoU, for each image and each class but the background."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note, track
from keras_landmarks._tasks.findings import Gallery, Picture, Row, Table
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.masks.coding import MAX_CLASSES, UNLABELLED
from keras_landmarks._tasks.pixels.metadata import PixelPredictor
from keras_landmarks._tasks.pixels.pictures import mistakes, thumbnail
from keras_landmarks._tasks.pixels.predicting import label_file
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.task import Evaluation, Trials

WORST_SHOWN = 12

MEANINGS = {
    "dice": "overlap with the mask, as a mean over the images; 1 is perfect",
    "iou": "intersection over union, as a mean over the images",
    "pooled_dice": "Dice over all pixels of all images together",
    "images": "images scored",
}


def count_classes(labels: np.ndarray) -> np.ndarray:
    # bincount converts its input to 64 bits, so it is given a few rows at a time.
    strips = np.array_split(labels, 16)
    return np.sum([np.bincount(rows.ravel(), minlength=MAX_CLASSES) for rows in strips], axis=0)


def overlaps(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Returns (2, classes - 1): each class's intersection, and the sum of its two areas."""
    if (labelled := truth != UNLABELLED).sum() < truth.size:
        found, truth = found[labelled], truth[labelled]
    shared = count_classes(found * (found == truth))
    return np.array([shared, count_classes(found) + count_classes(truth)])[:, 1:]


def dice_and_iou(counts: np.ndarray) -> tuple[float, float]:
    """Averages over the classes that occur in either map. Two empty maps agree perfectly."""
    shared, total = counts[:, counts[1] > 0]
    if not len(total):
        return 1.0, 1.0
    return float(np.mean(2 * shared / total)), float(np.mean(shared / (total - shared)))


def labelled_examples(
    trials: Trials, read: Callable[[MaskedImage], np.ndarray]
) -> Iterator[tuple[PixelPredictor, MaskedImage, np.ndarray]]:
    """Yields each example with its model and its labels, unless no pixel is labelled."""
    pairs = [(predictor, example) for predictor, own in trials for example in own]
    is_empty = True
    for predictor, example in track(pairs, "Scoring images"):
        if (truth := read(example)).max() == UNLABELLED:
            note(f"{example.pair.mask} labels no pixel, and is not scored.")
        else:
            is_empty = False
            yield predictor, example, truth
    if is_empty:
        raise InputError(f"No mask in {example.pair.mask.parent} labels a pixel.")


def worst_of(pictures: list[Picture]) -> list[Picture]:
    return sorted(pictures, key=lambda shown: -shown.rank)[:WORST_SHOWN]


def score(trials: Trials, data: PixelData) -> Evaluation:
    scored, counts = [], []
    worst: list[Picture] = []
    for predictor, example, truth in labelled_examples(trials, MaskedImage.read_classes):
        pair, coding = example.pair, example.coding
        scored.append(pair)
        pixels, found = label_file(predictor, pair.image, data)
        if coding.values is None:
            found = np.minimum(found, 1)
        counts.append(overlaps(found, truth))
        dice, _ = dice_and_iou(counts[-1])
        picture = thumbnail(mistakes(pixels, found, truth))
        worst = worst_of([*worst, Picture(f"{pair.image.name}: Dice {dice:.3f}", picture, -dice)])

    by_image = [dice_and_iou(count) for count in counts]
    pooled = np.sum(counts, axis=0)
    names = ["foreground"] if coding.values is None else [*map(coding.name, coding.values[1:])]
    class_rows: list[Row] = [
        [name, *dice_and_iou(pooled[:, [index]])]
        for index, name in enumerate(names)
        if pooled[1, index]
    ]
    image_rows: list[Row] = [
        [pair.image.name, *score]
        for score, pair in sorted(zip(by_image, scored, strict=True), key=lambda row: row[0])
    ]
    dice, iou = np.mean(by_image, axis=0).tolist()
    table = partial(Table, bars="Dice", full_bar=1)
    return Evaluation(
        {"dice": dice, "iou": iou, "pooled_dice": dice_and_iou(pooled)[0], "images": len(scored)},
        [
            table("Classes, over all pixels", ["class", "Dice", "IoU"], class_rows),
            Gallery("Worst images (blue: missed; red: wrongly marked)", worst),
            table("Images, worst first", ["image", "Dice", "IoU"], image_rows),
        ],
        MEANINGS,
    )
