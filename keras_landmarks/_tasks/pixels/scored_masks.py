"""What the masks of an evaluation mean, in the classes of the model that is scored."""

from dataclasses import replace
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.checks import mask_findings, name_the_void, tell
from keras_landmarks._tasks.pixels.folders import Pair
from keras_landmarks._tasks.pixels.masks.census import Census, take_census
from keras_landmarks._tasks.pixels.masks.coding import Coding, read_mask
from keras_landmarks._tasks.pixels.masks.meanings import as_read, infer_coding, void_among
from keras_landmarks._tasks.pixels.metadata import PixelPredictor
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.tiles import probe


def coding_for(predictor: PixelPredictor, pairs: list[Pair], data: PixelData) -> Coding:
    """What the masks meant when the model was trained, unless they or the user say otherwise."""
    censuses, findings = [], []
    for pair in pairs:
        mask = read_mask(pair)
        censuses.append(take_census(mask))
        findings += mask_findings(mask, censuses[-1], data)
    trained, folder = Coding.of_model(predictor.metadata), pairs[0].mask.parent
    if trained.kind == "instances" and data.masks is None:
        findings = [replace(finding, severity="warning") for finding in findings]
    tell(findings)
    if trained.kind == "scribbles" and data.masks is None:
        _require_scribbles(censuses, trained, folder)
    stays = data.masks in (None, trained.kind) and data.background is None
    if trained.values is not None and stays:
        present = frozenset().union(*(census.values for census in as_read(censuses, trained)))
        void = void_among(present | set(trained.values))
        if data.unlabelled is not None:
            return replace(
                trained, unlabelled=None if data.unlabelled == "none" else data.unlabelled
            )
        if trained.unlabelled is not None or void in (None, *trained.values):
            return trained
        coding = replace(trained, unlabelled=void)
    else:
        known = {
            "masks": "instances" if trained.kind == "instances" else None,
            "unlabelled": trained.unlabelled or None,
            "background": trained.background or None,
        }
        data = data.model_copy(update={k: v for k, v in known.items() if getattr(data, k) is None})
        coding = _in_the_models_classes(infer_coding(censuses, data, folder), trained, predictor)
    name_the_void(coding, data, folder)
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
    """In full masks of 0 and 1, the objects would pass for strokes on the background."""
    present = frozenset().union(*(census.values for census in as_read(censuses, trained)))
    if 0 in present and not present.issuperset(trained.values or ()):
        raise InputError(
            f"The model was trained on scribbles, in which 0 is unlabelled, and the masks in "
            f"{folder} have other values. Pass --masks classes if their 0 is the background, or "
            "--masks scribbles."
        )
