"""Blank and noisy camera frames. A network that is not trained on them finds objects in them."""

import numpy as np
from numpy.typing import ArrayLike

# The range of the noise's standard deviation, as a share of white. The largest fills all levels.
LOUDEST = 0.5
QUIETEST = 0.002
# Compression and resizing make noise coarser than a pixel.
COARSEST_GRAIN = 4


def empty_scene(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """(H, W, C) from 0 to 1: one colour, perhaps shaded, noisy, or with hot and dead pixels."""
    height, width, channels = shape
    scene = np.broadcast_to(blank_colour(channels, rng), shape).astype(np.float32)
    if rng.random() < 0.2:
        down, across = rng.uniform(-0.3, 0.3, 2)
        shading = np.add.outer(np.linspace(0, down, height), np.linspace(0, across, width))
        scene += shading[..., None]
    if rng.random() < 0.7:
        scene += sensor_noise(shape, QUIETEST * (LOUDEST / QUIETEST) ** rng.random() ** 0.7, rng)
    if rng.random() < 0.15:
        scene[rng.random((height, width)) < 10 ** rng.uniform(-3.5, -1.5)] = rng.integers(2)
    return scene.clip(0, 1)


def blank_colour(channels: int, rng: np.random.Generator) -> np.ndarray:
    """(C,) from 0 to 1: black, nearly black, white, a grey or any colour."""
    colours: list[ArrayLike] = [0.0, rng.uniform(0, 0.12), 1.0, rng.random(), rng.random(channels)]
    return np.broadcast_to(colours[rng.choice(5, p=[0.25, 0.2, 0.1, 0.15, 0.3])], channels)


def sensor_noise(
    shape: tuple[int, int, int], spread: float, rng: np.random.Generator
) -> np.ndarray:
    """Noise (H, W, C) of mean 0, which is at random either shared by the channels or not."""
    height, width, channels = shape
    grain = 1 if rng.random() < 0.6 else int(rng.integers(2, COARSEST_GRAIN + 1))
    coarse = (-(-height // grain), -(-width // grain), rng.choice([1, channels]))
    noise = spread * rng.standard_normal(coarse, np.float32)
    return np.broadcast_to(noise.repeat(grain, 0).repeat(grain, 1)[:height, :width], shape)


def bar(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """x1, y1, x2, y2 of a bar that covers one side of a view and extends beyond it."""
    box = np.array([-np.inf, -np.inf, np.inf, np.inf])
    side = int(rng.integers(4))
    share = rng.uniform(0.05, 0.7)
    box[side] = round((width, height)[side % 2] * (share if side >= 2 else 1 - share))
    return box


def covered(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(..., 2) as (x, y) -> (...): whether each lies in the box."""
    return np.asarray(((points >= box[:2]) & (points < box[2:])).all(axis=-1))


def with_bar(view: np.ndarray, box: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """A copy of an (H, W, C) view that shows `fill`, a colour or a whole scene, inside the box."""
    left, top, right, bottom = np.clip(box, 0, max(view.shape)).astype(int)
    barred = view.copy()
    barred[top:bottom, left:right] = np.broadcast_to(fill, view.shape)[top:bottom, left:right]
    return barred
