"""Gives new identities to the poses of a SLEAP file, and keeps all else that it holds."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import path_from
from keras_landmarks._progress import note
from keras_landmarks._tasks.findings import Section
from keras_landmarks._tasks.pose.video.files import TABLE_SUFFIX
from keras_landmarks._tasks.pose.video.report import tracks_report
from keras_landmarks._tracking.identities import assign_identities
from keras_landmarks.io import Skeleton, Video
from keras_landmarks.io.limits import MAX_FRAMES
from keras_landmarks.io.poses.project_files import FileFinder
from keras_landmarks.io.poses.projects import PIXEL_CENTRE
from keras_landmarks.io.poses.sleap import SLEAP_SUFFIX, open_sleap, sleap_skeleton
from keras_landmarks.io.poses.sleap_copy import copy_with_tracks
from keras_landmarks.io.poses.tracks import UNTRACKED, Tracks, track_name, write_tracks_csv

TRACK_SUFFIXES = (SLEAP_SUFFIX, TABLE_SUFFIX)
#: Above any model's score, so that a person's pose is never the one that a count leaves out.
PERSONS_RANK = 1e9


def retrack(source: Path, target: Path, folder: Path, count: int | None) -> list[Section]:
    """Tracks each video on its own. `target` is a `.slp` or `.csv` file, bound for `folder`."""
    labels, finder = open_sleap(source), FileFinder(source)
    skeleton = sleap_skeleton(source, labels)
    by_video: dict[int, list] = defaultdict(list)
    for frame in sorted(labels, key=lambda frame: frame.frame_idx):
        by_video[id(frame.video)] += [frame] if frame.instances else []
    videos = {at: video for at, video in enumerate(labels.videos) if by_video[id(video)]}
    is_table = target.suffix.lower() == TABLE_SUFFIX
    if not videos:
        raise InputError(f"{source} holds no pose.")
    if is_table and len(videos) > 1:
        raise InputError(f"{source} has {len(videos)} videos, and a table holds one. Write a .slp.")
    sections, paths, most = [], {}, 0
    for index, video in videos.items():
        footage, frames = _footage(finder, video), by_video[id(video)]
        poses = [(x, pose) for x in frames for pose in _distinct_poses(x)]
        shape = video.backend_metadata.get("shape") or [0]
        stated = shape[0] if footage is None else len(footage)
        if footage is not None and Path(video.filename) != footage.path.absolute():
            paths[index] = path_from(folder, footage.path)
        if (length := max(stated, int(frames[-1].frame_idx) + 1)) > MAX_FRAMES:
            raise InputError(f"{source} has a video of more than {MAX_FRAMES:,} frames.")
        tracks, doubtful = _tracked(poses, skeleton, length, count)
        _assign(frames, poses, tracks.identities)
        name, most = PureWindowsPath(np.ravel(video.filename)[0]).name, max(most, tracks.num_tracks)
        if left := np.count_nonzero(tracks.identities == UNTRACKED):
            fate = "are left out" if is_table else "are kept without a track"
            note(f"warning: {name}: {left} poses are empty or beyond the count, and {fate}.")
        sections += tracks_report(name, tracks, doubtful, footage)
    if is_table:
        write_tracks_csv(target, tracks)
    else:
        copy_with_tracks(source, target, labels, [*map(track_name, range(most))], paths)
    return sections


def _footage(finder: FileFinder, video: Any) -> Video | None:
    """Only the report's pictures need the video, so it may be missing."""
    if isinstance(video.filename, str) and not video.is_cropped:
        with suppress(InputError):
            return Video(finder.claim(video.filename))
    return None


def _distinct_poses(frame: Any) -> list:
    """Leaves out the predictions that someone has corrected."""
    people = frame.user_instances
    return [*people, *frame.unused_predictions] if people else frame.instances


def _tracked(
    poses: list[tuple[Any, Any]], skeleton: Skeleton, length: int, count: int | None
) -> tuple[Tracks, np.ndarray]:
    frames = np.array([frame.frame_idx for frame, _ in poses], int)
    keypoints = np.ones((len(poses), len(skeleton.keypoint_names), 3))
    scores = np.full(len(poses), PERSONS_RANK)
    for row, (_, pose) in enumerate(poses):
        keypoints[row, :, :2] = pose.numpy() + PIXEL_CENTRE
        if hasattr(pose, "score"):
            keypoints[row, :, 2], scores[row] = pose.points["score"], pose.score
    keypoints[~np.isfinite(keypoints[..., :2]).all(axis=2)] = np.nan
    found = assign_identities(frames, keypoints, scores, count)
    columns = frames, keypoints, scores, found.numbers
    return Tracks(skeleton, length, *columns, found.num_tracks, bool(count)), found.doubtful


def _assign(frames: list, poses: list[tuple[Any, Any]], identities: np.ndarray) -> None:
    for frame in frames:
        for pose in frame.instances:
            pose.track = UNTRACKED
    for (_, pose), identity in zip(poses, identities, strict=True):
        pose.track = identity
        # SLEAP hides a prediction that has the track of the pose that corrects it.
        if pose.from_predicted is not None:
            pose.from_predicted.track = identity
