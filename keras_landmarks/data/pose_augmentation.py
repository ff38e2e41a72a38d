"""Random views of an image that keep its objects' labels exact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from keras_landmarks.data import empty_scenes
from keras_landmarks.io.poses.labels import check_flip

FILL = (114, 114, 114)
Labels = dict[str, np.ndarray]
# The shares of the changed views that are emptied, covered by a bar, and dimmed.
KINDS = (0.35, 0.35, 0.3)
WIDEST_MARGIN = 12
DIMMEST = 0.3
# As a share of white, in a view of full brightness.
LOUDEST_NOISE = 0.06


@dataclass(frozen=True, kw_only=True)
class PoseAugmentation:
    """Cuts a square out of an image, with a random rotation, zoom, mirroring and colour change.

    Args:
        rotation: The largest rotation in either direction, in degrees.
        zoom: The largest factor by which objects grow or shrink.
        colour_strength: Scales the changes in brightness, contrast, tint and saturation. 0 is off.
        flip: For each keypoint, the index of its mirror image. Without it nothing is mirrored.

    Shapes:
        augmentation(image (H, W, 3) uint8, labels, centre, size, rng) -> (size, size, 3), labels
        Labels hold "boxes" (M, 4), "keypoints" (M, K, 2) with NaN where unlabelled, and
        optionally "areas" (M,) and "axes" (2, 2), which turn with the image.
        Other keys pass through. `centre` is (x, y) in the image.

    Example:
        >>> labels = {"boxes": np.array([[0.0, 0, 8, 8]]), "keypoints": np.array([[[4.0, 4]]])}
        >>> image, rng = np.zeros((20, 30, 3), np.uint8), np.random.default_rng(0)
        >>> view, moved = PoseAugmentation(rotation=180)(image, labels, (4, 4), 16, rng)
        >>> view.shape, moved["keypoints"].round(3).tolist()
        ((16, 16, 3), [[[8.0, 8.0]]])
    """

    rotation: float = 30.0
    zoom: float = 1.25
    colour_strength: float = 1.0
    flip: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.flip is not None:
            check_flip(self.flip, len(self.flip))

    def __call__(
        self,
        image: np.ndarray,
        labels: Labels,
        centre: Sequence[float] | np.ndarray,
        size: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Labels]:
        if self.flip is not None:
            check_flip(self.flip, labels["keypoints"].shape[1])
        angle = np.radians(rng.uniform(-self.rotation, self.rotation))
        zoom = self.zoom ** rng.uniform(-1, 1)
        mirrored = self.flip is not None and rng.random() < 0.5
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        rotation = rotation * [-1 if mirrored else 1, 1]
        shift = size / 2 - zoom * rotation @ centre
        moved = {**labels, **_move(labels, rotation, zoom, shift)}
        if mirrored:
            moved["keypoints"] = moved["keypoints"][:, self.flip]
        view = self._recolour(_warp(image, zoom * rotation, shift, size), rng)
        return np.asarray(view), moved

    def _recolour(self, view: Image.Image, rng: np.random.Generator) -> Image.Image:
        if not self.colour_strength:
            return view

        def factor(spread: float, count: int | None = None) -> np.ndarray:
            return np.exp(self.colour_strength * rng.uniform(-spread, spread, count))

        saturation = factor(0.4)
        mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * factor(0.1, 3) * factor(0.35)
        curve = (255 * np.linspace(0, 1, 256) ** factor(0.3) + 0.5).astype(int).tolist()
        rows = np.column_stack([mixing.T, np.zeros(3)])
        return view.point(curve * 3).convert("RGB", tuple(rows.ravel().tolist()))


def _warp(image: np.ndarray, matrix: np.ndarray, shift: np.ndarray, size: int) -> Image.Image:
    """Pillow counts from the top-left corner, as labels do, so no half pixel is added."""
    back = np.linalg.inv(matrix)
    origin = -back @ shift
    corners = np.array([[0, 0], [0, size], [size, 0], [size, size]]) @ back.T + origin
    last = np.array(image.shape[1::-1]) - 1
    left, top = np.clip(corners.min(axis=0) - 3, 0, last).astype(int)
    right, bottom = np.clip(corners.max(axis=0) + 3, 0, last).astype(int) + 1
    # Handing Pillow only the part in view spares it a copy of the whole image.
    part = Image.fromarray(image[top:bottom, left:right])
    coefficients = np.column_stack([back, origin - (left, top)]).ravel().tolist()
    return part.transform(
        (size, size), Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC, fillcolor=FILL
    )


def _move(labels: Labels, rotation: np.ndarray, zoom: float, shift: np.ndarray) -> Labels:
    """A box around the rotated corners would be far too large, so each box keeps its margins
    around the keypoints. A side's new margin is blended from the sides that rotate towards it."""
    boxes, keypoints = labels["boxes"], labels["keypoints"]
    middles = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    bare = np.isnan(keypoints).all(axis=(1, 2), keepdims=True)
    anchors = np.where(bare, middles, keypoints)
    margins = _reaches(boxes.reshape(-1, 2, 2)) - _reaches(anchors)
    normals = np.vstack([-np.eye(2), np.eye(2)])
    blend = np.maximum(normals @ rotation @ normals.T, 0) ** 2
    reaches = _reaches(zoom * anchors @ rotation.T + shift) + zoom * margins @ blend.T
    moved = {"boxes": reaches * [-1, -1, 1, 1], "keypoints": zoom * keypoints @ rotation.T + shift}
    if "axes" in labels:
        moved["axes"] = zoom * rotation @ labels["axes"]
    if "areas" in labels:
        moved["areas"] = labels["areas"] * zoom**2
    return moved


def _reaches(points: np.ndarray) -> np.ndarray:
    """(M, P, 2) -> (M, 4): how far the points reach leftwards, up, rightwards and down."""
    return np.fmax.reduce(np.concatenate([-points, points], axis=-1), axis=1)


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
