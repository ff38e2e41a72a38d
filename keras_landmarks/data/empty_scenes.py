"""Blank and noisy camera frames. A network that is not trained on them finds objects in them."""

import numpy as np
from numpy.typing import ArrayLike

# The range of the noise's standard deviation, as a share of white. The largest fills all levels.
LOUDEST = 0.5
QUIETEST = 0.002
# Compression and resizing make noise coarser than a pixel.
COARSEST_GRAIN = 4
# An appearance belongs to the objects if more than this share of their pixels has it.
COMMON = 0.01
# Two brightnesses or roughnesses are alike within these factors, after adding FAINT to both.
ALIKE_BRIGHTNESS, ALIKE_ROUGHNESS = 1.25, 2.0
FAINT = 0.01
TRIES = 4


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


class EmptyPatches:
    """Draws empty scenes, except those that look like the inside of an object.

    An object that is larger than the patch may be plain white inside, and training on that colour
    as background would put holes in it. Levels run from 0 for black to 1 for white.
    """

    def __init__(self, channels: int, gain: float) -> None:
        self._channels = channels
        self._tolerance = np.log([*[ALIKE_BRIGHTNESS * gain] * channels, ALIKE_ROUGHNESS])
        self._insides = np.empty((0, channels + 1))
        self._seen = 0

    def see_object(self, levels: np.ndarray, labels: np.ndarray) -> None:
        """Records the patch around one pixel of an object."""
        self._seen += 1
        if labels.all():
            self._insides = np.vstack([self._insides, self._appearance(levels)])

    def scene(self, side: int, rng: np.random.Generator) -> np.ndarray | None:
        """(side, side, C), or None if every scene that was tried looks like an object."""
        for _ in range(TRIES):
            scene = empty_scene((side, side, self._channels), rng)
            alike = (np.abs(self._insides - self._appearance(scene)) < self._tolerance).all(axis=1)
            if alike.sum() <= COMMON * self._seen:
                return scene
        return None

    def _appearance(self, levels: np.ndarray) -> np.ndarray:
        levels = levels.clip(0, 1)
        colour = np.broadcast_to(levels.mean(axis=(0, 1)), self._channels)
        return np.log(np.append(colour, levels.std(axis=(0, 1)).mean()) + FAINT)
