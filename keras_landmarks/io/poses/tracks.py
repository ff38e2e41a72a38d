"""The poses of one video with their identities, and the two files that hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from keras_landmarks.io.points.csv_text import csv_text
from keras_landmarks.io.poses.labels import Skeleton
from keras_landmarks.io.poses.projects import PIXEL_CENTRE
from keras_landmarks.io.poses.sleap import import_sleap
from keras_landmarks.io.problems import warn
from keras_landmarks.io.video.read import Video

SCORER = "keras-landmarks"
UNTRACKED = -1
#: Past this many tracks, those that do not overlap in time share their columns of the CSV file.
MAX_CSV_TRACKS = 100
DECIMALS = 3
# Files are written in blocks of about this many keypoints, so that memory does not grow.
_BLOCK_POINTS = 20_000
_PREDICTED = 1


@dataclass(frozen=True)
class Tracks:
    """N poses, in the order of their frames."""

    skeleton: Skeleton
    num_frames: int
    #: (N,) each pose's frame.
    frames: np.ndarray
    #: (N, K, 3) as x, y and confidence. A missing point is NaN.
    keypoints: np.ndarray
    scores: np.ndarray
    #: (N,) counted from 0, or UNTRACKED.
    identities: np.ndarray
    num_tracks: int
    #: Whether that is the known number of animals, all of which should be in every frame.
    is_counted: bool

    @cached_property
    def spans(self) -> np.ndarray:
        """(tracks, 2): the first and the last frame of each. A track that is never seen has -1."""
        tracked, spans = self.identities != UNTRACKED, np.full((self.num_tracks, 2), -1)
        identities, frames = self.identities[tracked], self.frames[tracked]
        spans[identities[::-1], 0], spans[identities, 1] = frames[::-1], frames
        return spans

    def rows(self, start: int, stop: int) -> np.ndarray:
        """The tracked poses of the frames from `start` to before `stop`."""
        rows = np.arange(*np.searchsorted(self.frames, [start, stop]))
        return rows[self.identities[rows] != UNTRACKED]

    def blocks(self, animals: int) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
        """Yields some frames, their rows, and those keypoints as both files hold them."""
        step = max(_BLOCK_POINTS // (max(animals, 1) * self.keypoints.shape[1]), 1)
        for start in range(0, self.num_frames, step):
            frames = range(start, min(start + step, self.num_frames))
            rows = self.rows(frames.start, frames.stop)
            shifted = self.keypoints[rows] - np.array([PIXEL_CENTRE, PIXEL_CENTRE, 0])
            yield frames, rows, shifted.round(DECIMALS)


def track_name(identity: int) -> str:
    return f"animal_{identity + 1}"


def write_tracks_csv(path: Path, tracks: Tracks) -> None:
    """Writes DeepLabCut's table of predictions, in which row n is frame n."""
    places = _csv_places(path, tracks)
    count, names = places.max(initial=0) + 1, tracks.skeleton.keypoint_names
    axes = ("x", "y", "likelihood")
    columns = [
        (SCORER, track_name(n), x, axis) for n in range(count) for x in names for axis in axes
    ]
    headings = list(zip(("scorer", "individuals", "bodyparts", "coords"), *columns, strict=True))
    if count == 1:
        del headings[1]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_text(headings))
        for frames, rows, keypoints in tracks.blocks(count):
            table = np.full((len(frames), count, len(names), 3), np.nan)
            table[tracks.frames[rows] - frames.start, places[tracks.identities[rows]]] = keypoints
            for frame, numbers in zip(frames, table.reshape(len(frames), -1).tolist(), strict=True):
                file.write(f"{frame},{','.join(map(str, numbers)).replace('nan', '')}\n")


def _csv_places(path: Path, tracks: Tracks) -> np.ndarray:
    """Which individual of the table each track is."""
    places = np.arange(tracks.num_tracks)
    if tracks.num_tracks <= MAX_CSV_TRACKS:
        return places
    ends: list[int] = []
    for identity, (first, last) in enumerate(tracks.spans):
        # An empty row between two tracks shows where one ends.
        place = next((at for at, end in enumerate(ends) if end + 1 < first), len(ends))
        places[identity], ends[place : place + 1] = place, [last]
    if len(ends) < tracks.num_tracks:
        warn(
            f"{path.name} would need columns for {tracks.num_tracks} tracks, so tracks that follow "
            "each other share them. The .slp file keeps them apart. If the same animals are "
            "always there, pass --count."
        )
    return places


def write_tracks_slp(path: Path, tracks: Tracks, video: Video, name: str) -> None:
    """`name` is the path by which the file refers to its video.

    sleap-io writes all but the poses, for each of which it would need an object in memory.
    """
    sleap, names = import_sleap(path), _distinct(tracks.skeleton.keypoint_names)
    pairs = [pair for pair in enumerate(tracks.skeleton.flip or []) if pair[0] < pair[1]]
    skeleton = sleap.Skeleton([*names], name=SCORER)
    skeleton.add_edges([(names[a], names[b]) for a, b in tracks.skeleton.edges])
    skeleton.add_symmetries([(names[a], names[b]) for a, b in pairs])
    stated: dict[str, object] = {
        "type": "MediaVideo",
        "filename": name,
        "shape": [tracks.num_frames, *video.size, 3],
    }
    stated |= {
        "grayscale": False,
        "bgr": True,
        "dataset": "",
        "input_format": "",
        "fps": video.rate,
    }
    labels = sleap.Labels(
        videos=[sleap.Video(name, backend_metadata=stated, open_backend=False)],
        skeletons=[skeleton],
        tracks=[sleap.Track(track_name(identity)) for identity in range(tracks.num_tracks)],
    )
    sleap.save_slp(labels, str(path), verbose=False)
    with h5py.File(path, "a") as file:
        tables = {key: _growing(file, key) for key in ("frames", "instances", "pred_points")}
        animals = -(-len(tracks.frames) // max(tracks.num_frames, 1))
        for _, rows, keypoints in tracks.blocks(animals):
            _append_poses(tables, tracks, rows, keypoints)


def _distinct(names: list[str]) -> list[str]:
    return [f"{x}_{at + 1}" if names.count(x) > 1 else x for at, x in enumerate(names)]


def _growing(file: h5py.File, key: str) -> h5py.Dataset:
    dtype = file[key].dtype
    del file[key]
    return file.create_dataset(key, (0,), dtype, maxshape=(None,), chunks=(1024,))


def _append_poses(
    tables: dict[str, h5py.Dataset], tracks: Tracks, rows: np.ndarray, keypoints: np.ndarray
) -> None:
    def append(key: str, count: int, **columns: np.ndarray | int) -> None:
        table, block = tables[key], np.zeros(count, tables[key].dtype)
        for name, values in columns.items():
            block[name] = values
        table.resize((len(table) + count,))
        table[len(table) - count :] = block

    frames, starts, owners, counts = np.unique(tracks.frames[rows], True, True, True)
    frame_ids = len(tables["frames"]) + np.arange(len(frames))
    ids, size = len(tables["instances"]) + np.arange(len(rows)), keypoints.shape[1]
    ranges = {"instance_id_start": ids[starts], "instance_id_end": ids[starts] + counts}
    append("frames", len(frames), frame_id=frame_ids, frame_idx=frames, **ranges)
    append(
        "instances",
        len(rows),
        instance_id=ids,
        instance_type=_PREDICTED,
        frame_id=frame_ids[owners],
        track=tracks.identities[rows],
        from_predicted=-1,
        score=tracks.scores[rows],
        point_id_start=ids * size,
        point_id_end=(ids + 1) * size,
    )
    x, y, confidence = keypoints.reshape(-1, 3).T
    append("pred_points", len(x), x=x, y=y, visible=np.isfinite(x), score=confidence)
