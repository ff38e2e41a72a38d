"""The report on a video's tracks, and the frames that someone should look at."""

from contextlib import suppress

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.findings import Gallery, Picture, Row, Section, Table
from keras_landmarks._tasks.pose.pictures import MIN_CONFIDENCE, REPORT_SIDE
from keras_landmarks._tasks.pose.video.pictures import draw_frame, draw_paths, draw_timeline
from keras_landmarks.io import Video
from keras_landmarks.io.poses.tracks import Tracks, track_name

LISTED, SHOWN, MOST_TRACKS = 20, 6, 100
#: Listed frames lie at least this far apart, or this share of the video.
APART_FRAMES, APART_SHARE = 15, 0.005


def tracks_report(
    name: str, tracks: Tracks, doubtful: np.ndarray, video: Video | None
) -> list[Section]:
    """`doubtful` marks the poses whose identity is unsure."""
    seen, unsure, close = np.zeros((3, tracks.num_frames), np.float32)
    poses, extent = np.zeros(tracks.num_tracks, int), np.ones(2)
    for _, rows, keypoints in tracks.blocks(tracks.num_tracks):
        frames = tracks.frames[rows]
        np.add.at(seen, frames, 1)
        np.add.at(poses, tracks.identities[rows], 1)
        np.maximum.at(unsure, frames, 1 - np.mean(keypoints[..., 2] >= MIN_CONFIDENCE, axis=1))
        np.maximum.at(close, frames, doubtful[rows])
        extent = np.fmax.reduce([extent, *np.fmax.reduce(keypoints[..., :2], axis=1)])
    missing = _expected(tracks) - seen
    checks = _worst_frames(close + 0.5 * (np.diff(missing, prepend=0) > 0))
    labels = _worst_frames(unsure + (missing > 0))

    size = video.size if video is not None else (int(extent[1]) + 1, int(extent[0]) + 1)
    overview = [Picture(f"{name}: position over time", draw_timeline(tracks, size))]
    shown = Gallery("The first frames to check or label")
    if video is not None:
        with suppress(InputError):
            overview.append(Picture(f"{name}: paths", draw_paths(video.read(0), tracks)))
            for frame in sorted({*checks[: SHOWN // 2], *labels[: SHOWN // 2]}):
                picture = draw_frame(video.read(frame), tracks, frame, REPORT_SIDE)
                shown.pictures.append(Picture(f"{name}, frame {frame}", picture))
    by_track: list[Row] = [
        [name, track_name(identity), *span, int(count), round(100 * count / tracks.num_frames, 1)]
        for identity, (span, count) in enumerate(zip(tracks.spans.tolist(), poses, strict=True))
    ]
    causes = ["an animal goes missing", "two animals may have swapped, or one jumped"]
    return [
        Table(
            "Tracks",
            ["video", "track", "first frame", "last frame", "frames", "% of the video"],
            by_track,
            bars="% of the video",
            full_bar=100,
            most_rows=MOST_TRACKS if tracks.num_tracks > MOST_TRACKS else None,
        ),
        Gallery("Tracks over time", overview),
        Table(
            "Frames to check",
            ["video", "frame", "why"],
            [[name, frame, causes[int(close[frame])]] for frame in checks],
            "If an identity is wrong, it most likely went wrong at one of these.",
        ),
        Table(
            "Frames to label next",
            ["video", "frame", "animals missing", "% of keypoints unsure"],
            [[name, x, int(missing[x]), round(100 * float(unsure[x]))] for x in labels],
            "The model is least sure of these. Their neighbours are left out.",
        ),
        shown,
    ]


def _expected(tracks: Tracks) -> np.ndarray:
    """How many animals each frame should show: all if they are counted, else the open tracks."""
    if tracks.is_counted:
        return np.full(tracks.num_frames, tracks.num_tracks)
    changes = np.zeros(tracks.num_frames + 1, int)
    np.add.at(changes, tracks.spans[:, 0], 1)
    np.add.at(changes, tracks.spans[:, 1] + 1, -1)
    return changes.cumsum()[:-1]


def _worst_frames(doubts: np.ndarray) -> list[int]:
    doubts, apart = doubts.copy(), max(APART_FRAMES, round(APART_SHARE * len(doubts)))
    frames: list[int] = []
    while len(frames) < LISTED and doubts.max() > 0:
        frames.append(frame := int(doubts.argmax()))
        doubts[max(frame - apart, 0) : frame + apart + 1] = 0
    return frames
