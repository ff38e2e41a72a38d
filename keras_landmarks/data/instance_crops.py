"""Random crops of images with their label maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from keras_landmarks.data.masked_crops import LabelledImage, MaskedCrops, View, factor

# The share of crops that are zoomed. The others keep the grain of their pixels.
RESAMPLED = 0.65
# One axis is stretched against the other by up to this power of the largest zoom.
STRETCH = 0.2


class InstanceCrops(MaskedCrops):
    """The labels of a crop are the numbers of its objects, (side, side)."""

    def __init__(self, examples: Sequence[LabelledImage], *, side: int, **options: Any) -> None:
        super().__init__(examples, side, slice(0, side, 1), side // 2, **options)

    def classes_of(self, example: LabelledImage) -> np.ndarray:
        return np.minimum(example.labels(), 1)

    def view(self, example: LabelledImage, centre: tuple, rng: np.random.Generator) -> View:
        image, labels = example.pixels(), example.labels()
        steps, size = self._steps(rng), np.array(labels.shape)
        # The crop stays inside the image where it can, so that it wastes no pixels.
        reach = np.abs(steps).sum(1) * self.side / 2
        middle = centre + rng.integers(-self.side // 3, self.side // 3 + 1, 2)
        middle = middle.clip(np.minimum(reach, size / 2), np.maximum(size - reach, size / 2))
        corner = (middle - steps.sum(1) * self.side / 2).round()
        first = np.floor(middle - reach - 2).clip(0).astype(int)
        region = tuple(map(slice, first, (middle + reach + 3).astype(int)))
        # Pillow counts (x, y).
        affine = np.column_stack([steps[::-1, ::-1], (corner - first)[::-1]]).ravel().tolist()

        def warped(plane: np.ndarray, resample: Image.Resampling) -> np.ndarray:
            whole = Image.fromarray(np.ascontiguousarray(plane))
            side = (self.side, self.side)
            return np.array(whole.transform(side, Image.Transform.AFFINE, affine, resample))

        planes = np.moveaxis(image[region].astype(np.float32), -1, 0)
        pixels = np.stack([warped(plane, Image.Resampling.BILINEAR) for plane in planes], -1)
        # Beyond the image is 0, and so every label is raised above that.
        raised = warped(labels[region].astype(np.int32) + 2, Image.Resampling.NEAREST)
        return pixels, np.where(raised > 0, raised - 2, 0), raised > 0

    def _steps(self, rng: np.random.Generator) -> np.ndarray:
        """(2, 2): the image's rows and columns for each row and column of the crop."""
        steps = np.diag(rng.choice([-1.0, 1.0], 2)) if self.jitter.flip else np.eye(2)
        if rng.random() >= RESAMPLED:
            return steps
        stretch = factor(self.jitter.zoom**STRETCH, rng)
        steps = steps * factor(self.jitter.zoom, rng) * [stretch, 1 / stretch]
        if self.jitter.flip and rng.random() < 0.5:
            angle = rng.uniform(0, np.pi / 2)
            steps = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] @ steps
        return steps
