"""Encodes frames as an H.264 file that common players show."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from keras_landmarks._extras import import_extra


def write_video(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    """The frames are uint8 RGB. An odd side gains a pixel, because colour is stored for pairs."""
    av = import_extra("av", "video", f"{path} is a video")
    with av.open(str(path.absolute()), "w", options={"movflags": "faststart"}) as container:
        quality = {"crf": "20", "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), quality)
        for number, pixels in enumerate(frames):
            even = np.pad(pixels, [(0, side % 2) for side in pixels.shape[:2]] + [(0, 0)], "edge")
            if not number:
                stream.height, stream.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="rgb24")))
        container.mux(stream.encode())
