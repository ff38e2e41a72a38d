"""Frames that a pose model does not meet among its labelled ones."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image


def empty_frames(height, width):
    """Name -> a uint8 RGB frame without any object."""
    rng, shape = np.random.default_rng(0), (height, width, 3)
    ramp = np.linspace(0, 255, width)[:, None]
    frames = {
        "black": 0,
        "white": 255,
        "grey": 128,
        "yellow": (230, 190, 30),
        "brown": (70, 45, 20),
        "ramp": ramp,
        "dark noise": rng.poisson(4, shape),
        "loud dark noise": rng.normal(15, 12, shape),
        "grey noise": rng.normal(120, 30, (height, width, 1)),
        "static": rng.integers(0, 256, shape),
        "hot pixels": 255 * (rng.random((height, width, 1)) < 0.002),
    }
    frames = {
        name: np.broadcast_to(values, shape).clip(0, 255).astype(np.uint8)
        for name, values in frames.items()
    }
    compressed = io.BytesIO()
    Image.fromarray(frames["loud dark noise"]).save(compressed, "JPEG", quality=40)
    return frames | {"compressed noise": np.asarray(Image.open(compressed))}


def moved(image, left, top, **changes):
    """A labelled image whose pixels now start at (left, top)."""
    shift = np.array([left, top])
    boxes, keypoints = image.boxes + np.tile(shift, 2), image.keypoints + shift
    return replace(image, boxes=boxes, keypoints=keypoints, **changes)
