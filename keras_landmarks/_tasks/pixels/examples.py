"""Images with their masks."""

from dataclasses import dataclass

import numpy as np

from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.inputs.image_units import read_plain
from keras_landmarks._tasks.pixels.checks import Survey, raise_first_error, survey, tell
from keras_landmarks._tasks.pixels.folders import VAL, Pair, find_pairs
from keras_landmarks._tasks.pixels.masks.coding import Coding, read_mask
from keras_landmarks._tasks.pixels.metadata import PixelMetadata, PixelPredictor
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks._tasks.pixels.scored_masks import coding_for
from keras_landmarks._tasks.pixels.tiles import require_pixel_model


@dataclass(frozen=True, eq=False)
class MaskedImage(Example):
    pair: Pair
    #: What the values mean, in all masks of its data set.
    coding: Coding
    #: For training: how the images of its data set are stored.
    survey: Survey | None = None

    def read(self) -> np.ndarray:
        return read_plain(self.source)

    def read_classes(self) -> np.ndarray:
        return self.coding.classes(read_mask(self.pair))


def training_images(data: PixelData, start: PixelMetadata) -> list[MaskedImage]:
    data.refuse_applying_keys()
    found = survey(data)
    raise_first_error(found.findings)
    assert found.coding is not None
    return [MaskedImage(pair.image, pair, found.coding, found) for pair in found.pairs]


def evaluation_images(data: PixelData, predictor: PixelPredictor) -> list[MaskedImage]:
    require_pixel_model(predictor)
    pairs, findings = find_pairs(data.path, VAL)
    tell(findings)
    coding = coding_for(predictor, pairs, data)
    return [MaskedImage(pair.image, pair, coding) for pair in pairs]
