"""Gives poses their identities, frame by frame, by where each animal was heading and how it lay."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._extras import import_extra
from keras_landmarks.io.limits import MAX_ANIMALS
from keras_landmarks.io.poses.projects import typical_length
from keras_landmarks.io.poses.tracks import UNTRACKED

#: A keypoint of less confidence is used only if its pose has no better one.
TRUSTED = 0.3
#: Unless the animals are counted, a track ends after this many frames without a pose.
PATIENCE = 30
#: A hidden animal is taken to keep its velocity for this many frames.
COASTING = 20
#: The weight of the newest step in a track's velocity.
VELOCITY_GAIN = 0.35
#: These are in units of `reach`. Poses within NEAR are matched first, and the rest within FAR.
NEAR, FAR, WIDENING = 0.75, 4.0, 0.1
HIDDEN_COST, UNSHARED_COST, CLOSE_CALL = 0.15, 0.2, 0.15
#: The frames that tell an animal's size and pace.
SAMPLED = 200


class Identities(NamedTuple):
    #: (N,) counted from 0. Poses beyond a frame's `count` best are UNTRACKED.
    numbers: np.ndarray
    #: (N,) whether another assignment was nearly as good, or the pose lay far from its track.
    doubtful: np.ndarray
    num_tracks: int


@dataclass
class _Track:
    number: int
    pose: np.ndarray
    frame: int
    velocity: np.ndarray
    steps: int = 0


def require_scipy() -> None:
    import_extra("scipy.optimize", "video", "Tracking is an assignment problem")


def assign_identities(
    frames: np.ndarray, keypoints: np.ndarray, scores: np.ndarray, count: int | None = None
) -> Identities:
    """Takes N poses in the order of their `frames`, with `keypoints` (N, K, 3)."""
    numbers, doubtful = np.full(len(frames), UNTRACKED, np.int32), np.zeros(len(frames), bool)
    bounds = np.append(np.flatnonzero(np.diff(frames, prepend=-1)), len(frames))
    if (most := np.diff(bounds).max(initial=0)) > MAX_ANIMALS:
        raise InputError(f"A frame has {most} poses, and the limit for tracking is {MAX_ANIMALS}.")
    tracker = _Tracker(_reach(keypoints, bounds), count)
    for start, stop in pairwise(bounds):
        poses = _trusted(keypoints[start:stop])
        best = np.argsort(-scores[start:stop], kind="stable")
        best = best[np.isfinite(poses[best]).any(axis=(1, 2))][:count]
        if len(best):
            numbers[start + best], doubtful[start + best] = tracker.step(frames[start], poses[best])
    return Identities(numbers, doubtful, count or tracker.started)


class _Tracker:
    def __init__(self, reach: float, count: int | None) -> None:
        require_scipy()
        self.reach, self.count = reach, count
        self.tracks: list[_Track] = []
        self.started = 0

    def step(self, frame: int, poses: np.ndarray) -> tuple[list[int], np.ndarray]:
        if not self.count:
            self.tracks = [track for track in self.tracks if frame - track.frame <= PATIENCE]
        owners, doubtful = np.full(len(poses), -1), np.zeros(len(poses), bool)
        if self.tracks:
            gaps = frame - np.array([[track.frame] for track in self.tracks])
            shifts, costs = self._costs(poses, gaps)
            for stage, gates in enumerate(self._gates(gaps, owners)):
                rows, columns = _matches(costs, gates, owners)
                owners[columns], doubtful[columns] = rows, stage > 0
            rows, columns = owners[owners >= 0], np.flatnonzero(owners >= 0)
            doubtful[columns] |= _close_calls(costs[np.ix_(rows, columns)])
            for row, column in zip(rows, columns, strict=True):
                self._follow(self.tracks[row], frame, poses[column], shifts[row, column])
        for column in np.flatnonzero(owners < 0):
            owners[column] = len(self.tracks)
            self.tracks.append(_Track(self.started, poses[column], frame, np.zeros(2)))
            self.started += 1
        return [self.tracks[owner].number for owner in owners], doubtful

    def _costs(self, poses: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each track and pose: the shift (T, N, 2), and the surprise (T, N) in reaches."""
        known = np.array([track.pose for track in self.tracks])
        offsets = poses - known[:, None]
        either = np.isfinite(poses[..., 0]) | np.isfinite(known[:, None, :, 0])
        shared = np.isfinite(offsets[..., 0]).sum(axis=2) / either.sum(axis=2)
        shifts = np.nan_to_num(_mean(offsets, 2))
        bending = np.nan_to_num(_mean(_length(offsets - shifts[:, :, None]), 2))
        velocities = np.array([track.velocity for track in self.tracks])
        heading = (velocities * np.minimum(gaps, COASTING))[:, None]

        def surprise(shifts: np.ndarray) -> np.ndarray:
            # An animal may also have stopped, though that is less likely.
            return np.minimum(_length(shifts - heading), _length(shifts) + _length(heading) / 2)

        # The fewer keypoints two poses share, the more their centres have to tell.
        of_centres = surprise(_mean(poses, 1) - _mean(known, 1)[:, None]) / self.reach
        costs = shared * (surprise(shifts) + bending) / self.reach
        costs += (1 - shared) * (of_centres + UNSHARED_COST) + HIDDEN_COST * (gaps > 1)
        return np.where(shared[..., None] > 0.5, shifts, heading), costs

    def _gates(self, gaps: np.ndarray, owners: np.ndarray) -> Iterator[np.ndarray]:
        """One wide gate would let a newcomer push a row of animals into each other's places."""
        yield np.full(gaps.shape, NEAR)
        if (owners < 0).any():
            yield np.where(gaps <= 2, FAR, NEAR + WIDENING * gaps)
        if self.count and (owners < 0).sum() > self.count - len(self.tracks):
            yield np.full(gaps.shape, np.inf)

    def _follow(self, track: _Track, frame: int, pose: np.ndarray, shift: np.ndarray) -> None:
        track.steps += 1
        gain = max(VELOCITY_GAIN, 1 / track.steps)
        track.velocity += gain * (shift / (frame - track.frame) - track.velocity)
        track.pose, track.frame = pose, frame


def _matches(costs: np.ndarray, gates: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """The best pairs of the tracks and poses that are still free, each within its track's gate."""
    from scipy.optimize import linear_sum_assignment

    free = np.ones(len(costs), bool)
    free[owners[owners >= 0]] = False
    rows, columns = np.flatnonzero(free), np.flatnonzero(owners < 0)
    own, gates = costs[np.ix_(rows, columns)], gates[rows]
    # The power settles the ties that plain distances leave when animals move in a line.
    picks = linear_sum_assignment(np.where(own <= gates, own, gates.max(initial=0)) ** 1.5)
    kept = (own <= gates)[picks]
    return rows[picks[0][kept]], columns[picks[1][kept]]


def _close_calls(costs: np.ndarray) -> np.ndarray:
    """The diagonal holds the chosen pairs. Tells which could swap with another at little cost."""
    chosen = np.diag(costs)
    extra = costs + costs.T - chosen - chosen[:, None] + np.eye(len(costs))
    return (extra < CLOSE_CALL).any(axis=1)


def _trusted(keypoints: np.ndarray) -> np.ndarray:
    confidences = np.where(np.isfinite(keypoints[..., 0]), np.nan_to_num(keypoints[..., 2]), -1)
    usable = confidences >= TRUSTED
    usable |= ~usable.any(axis=1, keepdims=True)
    return np.where(usable[..., None], keypoints[..., :2], np.nan).astype(float)


def _reach(keypoints: np.ndarray, bounds: np.ndarray) -> float:
    """The scale of all distances: an animal's length, or a few of its steps if that is more."""
    poses, steps, spacings = [np.empty((0, keypoints.shape[1], 2))], [], []
    for at in np.unique(np.linspace(0, len(bounds) - 3, SAMPLED * (len(bounds) > 2)).astype(int)):
        now, later = (_trusted(keypoints[a:b]) for a, b in pairwise(bounds[at : at + 3]))
        poses.append(now)
        centres = _mean(now, 1)[:, None]
        steps += [*np.fmin.reduce(_length(centres - _mean(later, 1)), axis=1)]
        spacings += [*np.sort(_length(centres - centres[:, 0]), axis=1)[:, 1:2].ravel()]
    steps, spacings = ([x for x in own if np.isfinite(x)] or [0] for own in (steps, spacings))
    # Single points have no length, and the distance to a neighbour stands in for it.
    length = typical_length(np.concatenate(poses)) or np.median(spacings) / 2
    return float(max(length, 3 * np.percentile(steps, 90), 10))


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Like `nanmean`, but quick, and silent where there are no values."""
    known = np.isfinite(values)
    counts = known.sum(axis)
    return np.where(known, values, 0).sum(axis) / np.where(counts, counts, np.nan)


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])
