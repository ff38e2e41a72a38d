"""Images with their masks, and the classes that the mask values stand for."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.inputs.image_units import read_plain
from keras_landmarks._tasks.pixels import checks
from keras_landmarks._tasks.pixels.folders import VAL, Pair, find_pairs
from keras_landmarks._tasks.pixels.masks.coding import Coding, read_mask
from keras_landmarks._tasks.pixels.masks.meanings import (
    Census,
    infer_coding,
    take_census,
    values_in,
    void_among,
)
from keras_landmarks._tasks.pixels.masks.numbering import numbering_findings, overflow_findings
from keras_landmarks._tasks.pixels.metadata import PixelMetadata, PixelPredictor, finds_instances
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.tiles import probe, require_pixel_model


@dataclass(frozen=True, eq=False)
class MaskedImage(Example):
    pair: Pair
    #: What the values mean, in all masks of its data set.
    coding: Coding
    #: For training: how the images of its data set are stored.
    survey: checks.Survey | None = None

    def read(self) -> np.ndarray:
        return read_plain(self.source)

    def read_classes(self) -> np.ndarray:
        return self.coding.classes(read_mask(self.pair))

    def read_instances(self) -> np.ndarray:
        return self.coding.instances(read_mask(self.pair))


def training_images(data: PixelData, start: PixelMetadata) -> list[MaskedImage]:
    data.refuse_applying_keys()
    found = checks.survey(data)
    checks.raise_first_error(found.findings)
    assert found.coding is not None
    return [MaskedImage(pair.image, pair, found.coding, found) for pair in found.pairs]


def evaluation_images(data: PixelData, predictor: PixelPredictor) -> list[MaskedImage]:
    require_pixel_model(predictor)
    pairs, findings = find_pairs(data.path, VAL)
    checks.raise_or_note(findings)
    coding = _coding_for(predictor, pairs, data)
    if finds_instances(predictor) and coding.values is not None:
        raise InputError(
            f"The model tells objects apart, but the masks in {pairs[0].mask.parent} are read as "
            "classes. If their values number objects, pass --masks instances."
        )
    return [MaskedImage(pair.image, pair, coding) for pair in pairs]


def _coding_for(predictor: PixelPredictor, pairs: list[Pair], data: PixelData) -> Coding:
    """Reads masks as they were read in training, unless their values or the user say otherwise."""
    censuses, findings = [], []
    for pair in pairs:
        mask = read_mask(pair)
        censuses.append(take_census(mask))
        findings += checks.mask_findings(mask, censuses[-1], data)
    trained, folder = Coding.of_model(predictor.metadata), pairs[0].mask.parent
    if finds_instances(predictor):
        trained = replace(trained, kind="instances")
        for pair in (pair for pair, x in zip(pairs, censuses, strict=True) if x.is_soft):
            raise InputError(f"{pair.mask} has soft edges, so its values do not number objects.")
    if trained.kind == "instances" and data.masks is None:
        findings = [replace(finding, severity="warning") for finding in findings]
    checks.raise_or_note(findings)
    if trained.kind == "scribbles" and data.masks is None:
        _require_scribbles(censuses, trained, folder)
    stays = data.masks in (None, trained.kind) and data.background is None
    if trained.values is not None and stays:
        if data.unlabelled is not None:
            unlabelled = None if data.unlabelled == "none" else data.unlabelled
            return replace(trained, unlabelled=unlabelled)
        void = void_among(values_in(censuses, trained) | set(trained.values))
        if trained.unlabelled is not None or void in (None, *trained.values):
            return trained
        coding = replace(trained, unlabelled=void)
    else:
        data = data.filled(
            masks="instances" if trained.kind == "instances" else None,
            unlabelled=trained.unlabelled or None,
            background=trained.background or None,
        )
        coding = _in_the_models_classes(infer_coding(censuses, data, folder), trained, predictor)
    checks.note_void_value(coding, data, folder)
    if finds_instances(predictor):
        by_pair = dict(zip(pairs, censuses, strict=True))
        checks.raise_or_note(overflow_findings(by_pair) + numbering_findings(by_pair, coding))
    return coding


def _in_the_models_classes(coding: Coding, trained: Coding, predictor: PixelPredictor) -> Coding:
    if coding.values is None:
        return coding
    if trained.values is not None and set(coding.values) <= set(trained.values):
        return replace(coding, values=trained.values)
    count = max(predictor(probe(predictor))["probabilities"].shape[-1], 2)
    if len(coding.values) == count and (trained.values or coding.unlabelled == 0):
        return coding
    # The model does not say which value each class had, so the values must be its indices.
    return replace(coding, values=list(range(count)))


def _require_scribbles(censuses: list[Census], trained: Coding, folder: Path) -> None:
    """Refuses full masks of 0 and 1, whose objects would be read as background scribbles."""
    present = values_in(censuses, trained)
    if 0 in present and not present.issuperset(trained.values or ()):
        raise InputError(
            f"The model was trained on scribbles, in which 0 is unlabelled, and the masks in "
            f"{folder} have other values. Pass --masks classes if their 0 is the background, or "
            "--masks scribbles."
        )
