"""The processes that train together: this one alone, or the workers that `TF_CONFIG` names."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf


class Team:
    """One process with all its GPUs. In a larger team, all must make the same calls in order."""

    #: The chief validates, keeps the time and writes the run folder.
    is_chief = True

    def strategy(self) -> tf.distribute.Strategy:
        import tensorflow as tf

        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        if len(devices) == 1:
            return tf.distribute.get_strategy()
        return tf.distribute.MirroredStrategy([device.name for device in devices])

    def each(self, work: Callable[[], Any]) -> list[Any]:
        """Runs `work` on every worker, and returns all results as JSON values, the chief's first.

        If `work` meets a user's mistake or a full disk on any worker, all of them raise.
        """
        return [work()]

    def chief(self, work: Callable[[], Any]) -> Any:
        """Runs `work` on the chief while the others wait, and returns its result to all."""
        return self.each(work if self.is_chief else lambda: None)[0]

    def chiefs_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return arrays

    def watched(self) -> AbstractContextManager[None]:
        """Raises `ConnectionError` if another worker stops or cannot be reached."""
        return nullcontext()
