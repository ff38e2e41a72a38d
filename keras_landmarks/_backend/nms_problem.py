"""What each backend's `nms.py` is given. `_ops/suppression.py` has the rules behind it.

A candidate's index is `image * N + anchor`, and indices come as (B, M), one row for each image.
Padding may hold an index of an earlier image. Reading it gives meaningless values, but no error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from keras_landmarks._backend import Tensor

#: The score of padding, and of a candidate that is suppressed or already selected. It lies below
#: every score that counts as finite.
SUPPRESSED = -(2.0**62)

Named = Mapping[str, Tensor]


class Shortlist(NamedTuple):
    """Some candidates of each image. Padding has the score SUPPRESSED and corners of zero.

    In a shortlist that enters the greedy loop, column 0 of every image is padding. The best score
    of an image with no candidates left is therefore in column 0.
    """

    indices: Tensor  # (B, M)
    scores: Tensor  # (B, M)
    classes: Tensor | None  # (B, M), or None if there is only one class
    corners: Tensor  # (4, B, M)


class Rivalry(NamedTuple):
    """The two steps from the best candidate of each image to those that it suppresses."""

    #: From one flat position in the shortlist for each image, (B, 1), to that candidate's values.
    look_up: Callable[[Tensor], list[Tensor]]
    #: From those values to a (1, B, M) mask.
    suppressed_by: Callable[[list[Tensor]], Tensor]


class Problem(Protocol):
    """A batch of candidates, with the rules. A backend packs them, and runs the greedy loop."""

    @property
    def limit(self) -> int:
        """The most detections of an image."""

    def above_threshold(self) -> Tensor:
        """(B, N), true at least for every candidate."""

    def shortlist(self, indices: Tensor, filled: Tensor) -> Shortlist:
        """Reads the anchors at `indices`. What is not `filled`, or no candidate, is padding."""

    def rivalry(self, shortlist: Shortlist) -> Rivalry:
        """Prepares what every iteration of the loop needs."""

    def plain_iou_threshold(self, shortlist: Shortlist) -> Tensor | float | None:
        """The threshold, if the IoU of the boxes alone decides what is suppressed."""

    def columns(self, shortlist: Shortlist, selected: Tensor) -> Shortlist:
        """The (B, S) `selected` columns of each image."""

    def detections(self, kept: Shortlist, real: Tensor, pad: Callable[[Tensor], Tensor]) -> Named:
        """The layer's output. `pad` extends axis 1 with zeros, to `limit`."""


class Job(Protocol):
    """A layer's options. It is hashable, so that layers with equal options share compiled code."""

    @property
    def anchor_axis(self) -> int:
        """The axis of N in every input."""

    def __hash__(self) -> int: ...

    def __call__(self, inputs: Sequence[Tensor], thresholds: Named) -> Problem:
        """The inputs are float32. So are the thresholds, which are (1,) or (B,)."""
