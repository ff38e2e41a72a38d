"""Random crops of labelled images, for a classifier that predicts a grid of patches at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_landmarks.data.masked_crops import OUTSIDE, LabelledImage, MaskedCrops, View, factor

# Patches along each side of a crop. Neighbours share computation, but add less than distant ones.
GRID = 11


class PixelCrops(MaskedCrops):
    """The labels of a crop are the classes of its patches' centres, (GRID, GRID)."""

    def __init__(
        self, examples: Sequence[LabelledImage], *, patch_size: int, stride: int, **options: Any
    ) -> None:
        side, margin = patch_size + (GRID - 1) * stride, patch_size // 2
        super().__init__(examples, side, slice(margin, side - margin, stride), margin, **options)

    def view(self, example: LabelledImage, centre: tuple, rng: np.random.Generator) -> View:
        """Samples the nearest pixels, so that noise keeps its grain and labels keep their edges."""
        image, classes = example.pixels(), example.labels()
        shape = classes.shape
        zoom = factor(self.jitter.zoom, rng) if rng.random() < 0.5 else 1.0
        offsets = np.round((np.arange(self.side) - self.side // 2) * zoom).astype(int)
        signs = rng.choice([-1, 1], 2) if self.jitter.flip else (1, 1)
        rows, columns = (
            middle + sign * offsets for middle, sign in zip(centre, signs, strict=True)
        )
        inside = np.outer((rows >= 0) & (rows < shape[0]), (columns >= 0) & (columns < shape[1]))
        cells = np.ix_(rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1))
        return image[cells], np.where(inside, classes[cells].astype(np.int32), OUTSIDE), inside
