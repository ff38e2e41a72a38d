"""Empty scenes for a patch classifier, except those that look like the inside of an object.

An object that is larger than the patch may be plain white or black inside. Training on that colour
as background would put holes in the predicted objects.
"""

import numpy as np

from keras_landmarks.data.empty_scenes import empty_scene

# An appearance belongs to the objects if more than this share of their pixels has it.
COMMON = 0.01
# Two brightnesses or roughnesses are alike within these factors, after adding FAINT to both.
ALIKE_BRIGHTNESS, ALIKE_ROUGHNESS = 1.25, 2.0
FAINT = 0.01
TRIES = 4


class EmptyPatches:
    """Levels run from 0 for black to 1 for white."""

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
