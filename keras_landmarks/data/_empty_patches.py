"""Empty scenes for a patch classifier, less those that look like the inside of an object.

An object that is larger than the patch may be plain white or black inside. To call that colour
empty would cut holes in it.
"""

import numpy as np

from keras_landmarks.data.empty_scenes import empty_scene

# A look belongs to the objects if this share of their pixels has it.
COMMON = 0.01
# Brightnesses and roughnesses are alike within these factors, once FAINT is added to both.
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
        """Takes in the patch around one pixel of an object."""
        self._seen += 1
        if labels.all():
            self._insides = np.vstack([self._insides, self._look(levels)])

    def scene(self, side: int, rng: np.random.Generator) -> np.ndarray | None:
        """(side, side, C), or None if all that were drawn look like objects."""
        for _ in range(TRIES):
            scene = empty_scene((side, side, self._channels), rng)
            alike = (np.abs(self._insides - self._look(scene)) < self._tolerance).all(axis=1)
            if alike.sum() <= COMMON * self._seen:
                return scene
        return None

    def _look(self, levels: np.ndarray) -> np.ndarray:
        levels = levels.clip(0, 1)
        colour = np.broadcast_to(levels.mean(axis=(0, 1)), self._channels)
        return np.log(np.append(colour, levels.std(axis=(0, 1)).mean()) + FAINT)
