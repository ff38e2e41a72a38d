"""Decodes a video's frames, upright and numbered in the order in which they are shown."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._extras import import_extra
from keras_landmarks.io.limits import MAX_FRAME_PIXELS

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
    *(".h264", ".wmv", ".flv", ".mj2"),
)
# FFmpeg also reads playlists, through which a file could name other files and addresses.
_OPTIONS = {
    "format_whitelist": "mov,avi,matroska,mpeg,mpegts,mpegvideo,m4v,h264,hevc,asf,flv",
    "protocol_whitelist": "file",
}
#: A file is cut short if it ends this many frames before the length that it states.
_SLACK_FRAMES = 2.5
_USUAL_RATE = 30.0
#: Past this many frames, it is quicker to seek than to decode on.
_NEAR = 60


class BrokenVideoError(InputError):
    """The video is cut or damaged at `frame`. The frames before it are sound."""

    def __init__(self, path: Path, frame: int) -> None:
        super().__init__(f"{path} is cut short or damaged at frame {frame}.")
        self.frame = frame


class _Packets(NamedTuple):
    num_frames: int
    #: Each frame's time stamp, if they are good enough to seek by.
    times: np.ndarray | None
    is_cut: bool


class Video:
    """A video file. It needs the extra `video`.

    Frames are uint8 RGB (H, W, 3), turned as a player would turn them. Frame n is the nth that is
    shown, whatever its time stamp.

    Attributes:
        path: The file.
        size: The upright frames' (height, width).
        rate: The mean number of frames a second.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._av = import_extra("av", "video", f"{path} is a video")
        self._cursor: tuple[int, Generator] | None = None
        self._lock = Lock()
        with self._opened() as stream:
            if stream.width * stream.height > MAX_FRAME_PIXELS:
                raise InputError(f"{path} has frames of more than {MAX_FRAME_PIXELS:,} pixels.")
            self.rate = float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
            first = next(stream.container.decode(stream), None)
            if first is None:
                raise BrokenVideoError(self.path, 0)
            self._first_time, self._stored_size = first.pts, (first.height, first.width)
            self._orientation = _orientation(first)
        self.size: tuple[int, int] = self._upright(first).shape[:2]

    def __len__(self) -> int:
        """The number of frames that the file holds, counted without decoding them."""
        return self._packets.num_frames

    def frames(self, start: int = 0) -> Generator[np.ndarray, None, None]:
        """Yields the frames from `start` on.

        Raises:
            ValueError: At the first frame that is cut off or damaged.
        """
        with closing(self._decoded(start)) as decoded:
            yield from map(self._upright, decoded)

    def read(self, number: int) -> np.ndarray:
        """Returns one frame. Reading them in rising order is quickest."""
        with self._lock:
            at, decoded = self._cursor or (number + 1, None)
            is_far = number - at > _NEAR and self._packets.times is not None
            if decoded is None or number < at or is_far:
                at, decoded = number, self._decoded(number)
            self._cursor = None
            for frame in decoded:
                if (at := at + 1) > number:
                    self._cursor = at, decoded
                    return self._upright(frame)
        raise InputError(f"{self.path} ends before frame {number}.")

    def close(self) -> None:
        """Frees the decoder that `read` keeps open."""
        self._cursor = None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if not self.path.is_file():
            raise InputError(f"{self.path} does not exist.")
        try:
            # An absolute path cannot be taken for a protocol, as "concat:a.mp4" would.
            with self._av.open(
                str(self.path.absolute()), container_options=_OPTIONS, metadata_errors="replace"
            ) as container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise InputError(f"{self.path} holds no video that can be decoded.")
                yield stream
        except self._av.FFmpegError as error:
            raise InputError(
                f"{self.path} is not a video, or is cut short or damaged at frame 0. An MP4 or MOV "
                "file that has lost its end has often lost the index of all its frames."
            ) from error

    @cached_property
    def _packets(self) -> _Packets:
        with self._opened() as stream:
            stamps = np.fromiter(self._stamps(stream), np.dtype((float, 3)))
            times, ends = np.sort(stamps[:, 0]), stamps[:, 1]
            is_cut = bool(stamps[:, 2].any()) or _ends_early(stream, ends, self.rate)
            # Other containers state only the order of decoding, or split a frame into fields.
            kind, is_reordered = stream.container.format.name, stream.codec_context.has_b_frames
            is_stamped = re.match("mov|matroska", kind) or (kind == "avi" and not is_reordered)
        if not is_stamped or not (np.diff(times) > 0).all() or self._first_time not in times:
            return _Packets(len(times), None, is_cut)
        times = times[times >= self._first_time].astype(np.int64)
        return _Packets(len(times), times, is_cut)

    def _stamps(self, stream: Any) -> Iterator[tuple[float, float, bool]]:
        """Each packet's start and end in time, and whether it is broken."""
        try:
            for packet in stream.container.demux(stream):
                if packet.size and not packet.is_discard:
                    start = np.nan if packet.pts is None else packet.pts
                    end = (packet.dts or 0) if packet.pts is None else packet.pts
                    yield start, end + (packet.duration or 0), packet.is_corrupt
        except self._av.FFmpegError:
            yield np.nan, 0, True

    def _decoded(self, start: int) -> Generator[Any, None, None]:
        times, number = self._packets.times, 0
        with self._opened() as stream:
            if start and times is not None:
                number = min(start, len(times) - 1)
                self._seek(stream, times, number)
            try:
                for frame in self._sound_frames(stream):
                    if times is not None and number < len(times):
                        if frame.pts is not None and frame.pts < times[number]:
                            continue
                        # Going on after a lost frame would give all later ones a wrong number.
                        if frame.pts != times[number]:
                            raise BrokenVideoError(self.path, number)
                    if (frame.height, frame.width) != self._stored_size:
                        raise BrokenVideoError(self.path, number)
                    if number >= start:
                        yield frame
                    number += 1
            except self._av.FFmpegError:
                raise BrokenVideoError(self.path, number) from None
        if self._packets.is_cut:
            raise BrokenVideoError(self.path, number)

    def _seek(self, stream: Any, times: np.ndarray, number: int) -> None:
        """A frame may depend on the key frame before the one that a seek finds."""
        for back in (0, 16, 256, number):
            target = int(times[max(number - back, 0)])
            stream.container.seek(target, stream=stream)
            first = next(stream.container.decode(stream), None)
            if first is not None and first.pts is not None and first.pts <= times[number]:
                break
        stream.container.seek(target, stream=stream)

    def _sound_frames(self, stream: Any) -> Iterator[Any]:
        for packet in stream.container.demux(stream):
            # After a cut, the frames that the decoder still holds may lie beyond missing ones.
            if packet.is_corrupt or (not packet.size and self._packets.is_cut):
                return
            for frame in packet.decode():
                if frame.is_corrupt:
                    raise self._av.InvalidDataError(0, "a damaged frame")
                yield frame

    def _upright(self, frame: Any) -> np.ndarray:
        swap, down, across = self._orientation
        # Nothing is resized, and these options halve the time that decoding takes from the model.
        pixels = frame.to_ndarray(format="rgb24", interpolation="POINT", threads=1)
        return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """Whether rows and columns swap, and then their directions, from the display matrix."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return False, 1, 1
    # The matrix maps a row vector (x, y).
    (xx, xy), (yx, yy) = np.frombuffer(stated, np.int32).reshape(3, 3)[:2, :2].tolist()
    swap = abs(xy) > abs(xx)
    down, across = (xy, yx) if swap else (yy, xx)
    return swap, -1 if down < 0 else 1, -1 if across < 0 else 1


def _ends_early(stream: Any, ends: np.ndarray, rate: float) -> bool:
    container, unit = stream.container, float(stream.time_base)
    if container.format.name == "avi":
        stated = stream.frames * unit
    elif container.format.name.startswith("mov") and stream.duration:
        stated = ((stream.start_time or 0) + stream.duration) * unit
    elif container.format.name.startswith("matroska") and container.duration:
        # The container's length is that of its longest stream, which may be the sound.
        tag = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
        alone = container.duration / 1e6 if len(container.streams) == 1 else 0
        stated = np.dot([*map(float, tag.groups())], [3600, 60, 1]) if tag else alone
    else:
        return False
    # With a variable rate, the last frame may be shown for as long as any other.
    longest = np.diff(np.sort(ends)).max(initial=0) * unit
    return bool(stated - ends.max(initial=0) * unit > max(_SLACK_FRAMES / rate, longest))
