"""Training views in which the objects are removed, covered by a bar, or hard to see."""

import numpy as np

from keras_landmarks.data import empty_scenes
from keras_landmarks.data.pose_augmentation import FILL, Labels

# The shares of the changed views that are emptied, covered by a bar, and dimmed.
KINDS = (0.35, 0.35, 0.3)
WIDEST_MARGIN = 12
DIMMEST = 0.3
# As a share of white, in a view of full brightness.
LOUDEST_NOISE = 0.06


def blank_out(
    view: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """Empties, partly covers or dims a uint8 view (H, W, 3), and updates its labels."""
    change = (_emptied, _barred, _dimmed)[rng.choice(3, p=KINDS)]
    shown, labels = change(view / np.float32(255), labels, rng)
    return (255 * shown.clip(0, 1)).round().astype(np.uint8), labels


def _emptied(
    view: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    scene = empty_scenes.empty_scene(view.shape, rng)
    for _ in range(rng.choice(3, p=(0.6, 0.3, 0.1))):
        scene = empty_scenes.with_bar(
            scene, empty_scenes.bar(view.shape[0], view.shape[1], rng), _fill(rng)
        )
    if rng.random() < 0.5:
        # `Letterbox` leaves thin margins along two opposite sides.
        margin = rng.integers(1, WIDEST_MARGIN + 1)
        lines = scene.swapaxes(0, rng.integers(2))
        lines[:margin] = lines[-margin:] = np.divide(FILL, 255)
    return scene, {key: values[:0] for key, values in labels.items()}


def _barred(
    view: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """Drops the objects whose centre is behind the bar, like those centred outside a view."""
    box = empty_scenes.bar(view.shape[0], view.shape[1], rng)
    hidden = empty_scenes.covered(labels["keypoints"], box)
    labels = {**labels, "keypoints": np.where(hidden[..., None], np.nan, labels["keypoints"])}
    gone = empty_scenes.covered(labels["boxes"].reshape(-1, 2, 2).mean(axis=1), box)
    fill = _fill(rng) if rng.random() < 0.8 else empty_scenes.empty_scene(view.shape, rng)
    return empty_scenes.with_bar(view, box, fill), {key: x[~gone] for key, x in labels.items()}


def _dimmed(
    view: np.ndarray, labels: Labels, rng: np.random.Generator
) -> tuple[np.ndarray, Labels]:
    """Keeps the network from learning that a dark or noisy view is always empty."""
    noise = empty_scenes.sensor_noise(view.shape, LOUDEST_NOISE * rng.random(), rng)
    return (view + noise) * DIMMEST ** rng.random(), labels


def _fill(rng: np.random.Generator) -> np.ndarray:
    """A bar's colour. It is mostly black, or the grey of the detector's letterbox margins."""
    colours = [np.zeros(3), np.divide(FILL, 255), empty_scenes.blank_colour(3, rng)]
    return colours[rng.choice(3, p=(0.4, 0.15, 0.45))]
