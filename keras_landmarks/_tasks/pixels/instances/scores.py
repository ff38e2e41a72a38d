"""The matching scores of a data set, with the worst images."""

import numpy as np
from PIL import Image

from keras_landmarks._progress import note
from keras_landmarks._tasks.findings import Gallery, Picture, Row, Table
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.instances.matching import (
    MAIN_SCORE,
    THRESHOLDS,
    Match,
    match,
    mean_scores,
)
from keras_landmarks._tasks.pixels.instances.predicting import faults_of, segment_file
from keras_landmarks._tasks.pixels.pictures import EXTRA, MISSED, outlines, thumbnail
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.scores import labelled_examples, worst_of
from keras_landmarks._tasks.task import Evaluation, Trials

MATCHED = (90, 220, 90)
MEANINGS = {
    MAIN_SCORE: "TP / (TP + FP + FN) at an IoU of 0.5, as a mean over the images; 1 is perfect",
    "count_error": "how far an image's count is off, as a share of the true one, on average",
    "f1": "of all objects together, at an IoU of 0.5",
    "dice": "overlap of the foreground with the mask, as a mean over the images",
    "images": "images scored",
}


def score(trials: Trials, data: PixelData) -> Evaluation:
    matches: dict[MaskedImage, Match] = {}
    worst: list[Picture] = []
    for predictor, example, truth in labelled_examples(trials, MaskedImage.read_instances):
        pixels, found = segment_file(predictor, example.source, data)
        for fault in faults_of(found, example.source):
            note(f"warning: {fault}")
        matches[example] = own = match(found.labels, truth)
        picture = thumbnail(_mistakes(pixels, found.labels, truth, own))
        caption = f"{example.source.name}: score {own.score():.3f}"
        worst = worst_of([*worst, Picture(caption, picture, rank=-own.score())])

    images: list[Row] = [
        [example.source.name, own.score(), own.labelled, own.found, len(own.ious), own.dice]
        for example, own in sorted(matches.items(), key=lambda item: item[1].score())
    ]
    by_threshold: list[Row] = [
        [f"{limit:.2f}", float(np.mean([own.score(limit) for own in matches.values()]))]
        for limit in THRESHOLDS
    ]
    header = ["image", "score", "labelled", "found", "matched", "Dice"]
    return Evaluation(
        {**mean_scores(list(matches.values())), "images": len(matches)},
        [
            Gallery("Worst images (green: matched; red: no match; blue: missed)", worst),
            Table("Score by IoU", ["IoU", "score"], by_threshold, bars="score", full_bar=1),
            Table("Images, worst first", header, images, bars="score", full_bar=1),
        ],
        MEANINGS,
    )


def _mistakes(pixels: np.ndarray, found: np.ndarray, truth: np.ndarray, own: Match) -> Image.Image:
    """Draws each found object, and each missed one where nothing was found."""
    count = int(found.max())
    is_missed = np.ones(max(int(truth.max()), 0) + 1, bool)
    is_missed[[0, *own.pairs[:, 1]]] = False
    colours = np.array([EXTRA] * (count + 1) + [MISSED] * (len(is_missed) - 1), np.uint8)
    colours[own.pairs[:, 0]] = MATCHED
    shows_truth = (found == 0) & is_missed[truth.clip(0)]
    return outlines(pixels, np.where(shows_truth, truth + np.int32(count), found), colours)
