"""Distinguishes a diverging loss from one that is merely noisy."""

from collections import deque

# Batch losses vary by a small factor, so a healthy loss never stays 100 times above its start.
RUNAWAY_FACTOR = 100
WINDOW = 10
# A healthy loss also never ends this many times above its start.
ENDING_FACTOR = 10
# The first loss is clipped to this range. A fine-tuned model starts near zero, where ratios mean
# nothing, and no healthy loss starts above the upper bound.
LEAST_START, MOST_START = 1.0, 1e4


class LossWatch:
    def __init__(self, first_loss: float) -> None:
        self.start = min(max(LEAST_START, first_loss), MOST_START)
        self._recent: deque[float] = deque(maxlen=WINDOW)

    def ends_badly(self, mean_loss: float) -> bool:
        return mean_loss > ENDING_FACTOR * self.start

    def has_diverged(self, loss: float) -> bool:
        self._recent.append(loss)
        return not abs(sum(self._recent)) <= WINDOW * RUNAWAY_FACTOR * self.start  # also for NaN
