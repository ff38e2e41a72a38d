"""Draws tracks: on their frames, as paths, and over time."""

import numpy as np
from PIL import Image, ImageDraw

from keras_landmarks._tasks.pose.pictures import (
    MIN_CONFIDENCE,
    REPORT_SIDE,
    canvas,
    colour,
    draw_skeleton,
)
from keras_landmarks.io.poses.tracks import Tracks, track_name

#: A chart shows at most this many frames of each track, and this many tracks.
CHART_FRAMES, CHART_TRACKS = 3000, 100
PANEL_HEIGHT, LEFT, RIGHT, TOP, BETWEEN = 230, 60, 20, 34, 26
INK = (60, 68, 80)


def draw_frame(pixels: np.ndarray, tracks: Tracks, frame: int, side: int = 4096) -> np.ndarray:
    """Each animal has a colour of its own."""
    picture, pen, scale, line = canvas(pixels, side)
    for row in tracks.rows(frame, frame + 1):
        identity, keypoints = int(tracks.identities[row]), tracks.keypoints[row]
        colours = dict.fromkeys(range(len(keypoints)), colour(identity))
        draw_skeleton(pen, keypoints * [*scale, 1], tracks.skeleton.edges, colours, line)
        corner = (np.nanmin(keypoints[:, :2], axis=0) * scale - 14 * line).clip(0)
        pen.text(tuple(corner), str(identity + 1), colour(identity), font_size=12 * line)
    return np.asarray(picture)


def draw_paths(pixels: np.ndarray, tracks: Tracks) -> np.ndarray:
    picture, pen, scale, line = canvas(pixels, REPORT_SIDE)
    for identity, path in _paths(tracks):
        _draw_line(pen, path[:, 1:] * scale, identity, line)
    return np.asarray(picture)


def draw_timeline(tracks: Tracks, size: tuple[int, int]) -> np.ndarray:
    """Each animal's x and y against the frame. A line breaks where its animal is missing."""
    picture = Image.new("RGB", (REPORT_SIDE, TOP + 2 * (PANEL_HEIGHT + BETWEEN) + 10), "white")
    pen, paths = ImageDraw.Draw(picture), _paths(tracks)
    width, last = REPORT_SIDE - LEFT - RIGHT, max(tracks.num_frames - 1, 1)
    for identity, _ in paths[:8]:
        pen.text((LEFT + 110 * identity, 6), track_name(identity), _dark(identity), font_size=17)
    for axis, (name, extent) in enumerate(zip("xy", size[::-1], strict=True)):
        top = TOP + axis * (PANEL_HEIGHT + BETWEEN)
        pen.rectangle([LEFT, top, LEFT + width, top + PANEL_HEIGHT], outline=INK)
        for share, text in ((0, "0"), (0.5, name), (1, str(extent))):
            pen.text((LEFT - 8, top + share * PANEL_HEIGHT), text, INK, anchor="rm", font_size=17)
        for identity, path in paths:
            shares = path[:, [0, 1 + axis]] / (last, extent)
            places = shares.clip(0, 1) * (width, PANEL_HEIGHT) + (LEFT, top)
            _draw_line(pen, places, identity, 2)
    for frame, anchor in ((0, "lt"), (last // 2, "mt"), (last, "rt")):
        place = LEFT + width * frame / last, top + PANEL_HEIGHT + 8
        pen.text(place, f"frame {frame}", INK, anchor=anchor, font_size=17)
    return np.asarray(picture)


def centres(keypoints: np.ndarray) -> np.ndarray:
    """(N, K, 3) -> (N, 2), by the confident keypoints where there are any."""
    weights = np.isfinite(keypoints[..., :1]) * (1e-6 + (keypoints[..., 2:] >= MIN_CONFIDENCE))
    return (np.nan_to_num(keypoints[..., :2]) * weights).sum(axis=1) / weights.sum(axis=1)


def _paths(tracks: Tracks) -> list[tuple[int, np.ndarray]]:
    """For the longest tracks: rows of frame, x and y, which are NaN where the animal is missing."""
    step = -(-tracks.num_frames // CHART_FRAMES)
    rows = np.flatnonzero(tracks.frames % step == 0)
    longest = np.argsort(-np.diff(tracks.spans)[:, 0], kind="stable")[:CHART_TRACKS]
    paths = []
    for identity in sorted(longest.tolist()):
        own, frames = rows[tracks.identities[rows] == identity], range(0, tracks.num_frames, step)
        path = np.column_stack([frames, np.full((len(frames), 2), np.nan)])
        path[tracks.frames[own] // step, 1:] = centres(tracks.keypoints[own])
        paths.append((identity, path))
    return paths


def _draw_line(pen: ImageDraw.ImageDraw, places: np.ndarray, identity: int, width: int) -> None:
    seen = np.flatnonzero(np.isfinite(places).all(axis=1))
    for run in np.split(seen, np.flatnonzero(np.diff(seen) > 1) + 1) if len(seen) else ():
        pen.line(places[[run[0], *run]].ravel().tolist(), _dark(identity), width)


def _dark(identity: int) -> tuple[int, ...]:
    return tuple(round(0.8 * part) for part in colour(identity))
