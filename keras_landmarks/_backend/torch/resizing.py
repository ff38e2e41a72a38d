"""Resizing, as `tensorflow/resizing.py` describes it."""

import numpy as np
import torch
from keras import ops
from torch.nn import functional


def resize_and_pad(
    images: torch.Tensor, size: np.ndarray, margins: np.ndarray, fill: float
) -> torch.Tensor:
    planes = ops.cast(images, "float32").permute(0, 3, 1, 2)
    resized = functional.interpolate(planes, size.tolist(), mode="bilinear").permute(0, 2, 3, 1)
    rows, columns = margins.tolist()
    return functional.pad(resized, (0, 0, *columns, *rows), value=fill)
