"""Where the cells of each patch lie in a padded image."""

from typing import Any, NamedTuple


class Axis(NamedTuple):
    """One spatial axis. Where TensorFlow does not know `length` and `patches`, they are tensors."""

    length: Any
    patches: Any
    size: int
    stride: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def tap(self, index: int) -> slice:
        """The cell with this index in every patch."""
        start = index * self.dilation
        return slice(start, start + (self.patches - 1) * self.stride + 1, self.stride)
