"""Draws the specimen of `data.make_phantom`, in NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_landmarks._geometry.affines import centre_of, compose, index_to_mm

# Lengths are in half-widths of the field of view. The specimen has no mirror symmetry.
SEMI_AXES = np.array([0.60, 0.78, 0.52])
PARTS = {
    "big_ball": (0.30, -0.30, 0.10),
    "small_ball": (-0.30, 0.36, 0.16),
    "cavity": (-0.22, -0.32, -0.14),
    "rod_start": (0.08, 0.56, -0.08),
    "rod_end": (0.26, 0.14, -0.20),
    "ring": (-0.08, -0.02, 0.26),
}
VARIATION = 0.025


class Phantom(NamedTuple):
    array: np.ndarray
    affine: np.ndarray
    points_mm: np.ndarray


def draw_phantom(
    seed: int, *, size_mm: float = 48.0, spacing: float | Sequence[float] = 1.0, noise: float = 0.03
) -> Phantom:
    rng = np.random.default_rng(seed)
    steps = np.broadcast_to(np.asarray(spacing, float), 3)
    shape = np.round(size_mm / steps).astype(int)
    affine = compose(np.diag(steps), -centre_of(shape) * steps)
    rotation = np.linalg.qr(rng.normal(size=(3, 3))).Q
    scale = np.linalg.det(rotation) * rng.uniform(0.92, 1.08) * size_mm / 2
    alignment = compose(rotation * scale, rng.normal(0, 0.02 * size_mm, 3))
    parts = np.array(list(PARTS.values())) + rng.normal(0, VARIATION, (len(PARTS), 3))

    to_specimen = np.linalg.inv(alignment) @ affine
    indices = np.moveaxis(np.indices(tuple(shape)), 0, -1)
    # A thick slice averages what lies within it.
    layers = round(steps.max() / steps.min())
    shifts = np.outer((np.arange(layers) - centre_of(layers)) / layers, steps == steps.max())
    edge = steps.min() / (size_mm / 2)
    drawn = [_draw(index_to_mm(indices + shift, to_specimen), parts, edge) for shift in shifts]
    values = np.mean(drawn, 0) + rng.normal(0, noise, shape)
    return Phantom(values.astype(np.float32), affine, index_to_mm(parts, alignment))


def _draw(positions: np.ndarray, parts: np.ndarray, edge: float) -> np.ndarray:
    def within(distances: np.ndarray, radius: float) -> np.ndarray:
        return np.clip((radius - distances) / edge + 0.5, 0, 1)

    def distance_to(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(positions - points, axis=-1)

    big, small, cavity, start, end, ring = parts
    depth = np.linalg.norm(positions / SEMI_AXES, axis=-1) * SEMI_AXES.mean()
    along = np.clip((positions - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
    from_axis = np.linalg.norm((positions - ring)[..., :2], axis=-1)
    values = within(depth, SEMI_AXES.mean() + 0.06) - 0.7 * within(depth, SEMI_AXES.mean())
    for inside, intensity in [
        (within(distance_to(big), 0.15), 0.9),
        (within(distance_to(small), 0.09), 1.5),
        (within(distance_to(cavity), 0.16), 0.0),
        (within(distance_to(start + along[..., None] * (end - start)), 0.07), 1.2),
        (within(np.hypot(from_axis - 0.14, (positions - ring)[..., 2]), 0.055), 1.2),
    ]:
        values += inside * (intensity - values)
    return values
