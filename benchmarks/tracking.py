"""Counts identity switches, beside nearest-centroid matching, on real and on generated poses.

python benchmarks/tracking.py ../shared/data/tracks ../shared/data/fly_pair
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sleap_io
from scipy.optimize import linear_sum_assignment

from keras_landmarks._tracking.identities import assign_identities

SCENES, FRAMES, SIDE, LENGTH = 20, 300, 400, 40


def count_switches(truth: np.ndarray, found: np.ndarray) -> int:
    """Both are (frames, tracks, K, 2). A switch is a change in the track that follows an animal."""
    last: dict[int, int] = {}
    switches = 0
    for true, own in zip(truth, found, strict=True):
        with warnings.catch_warnings(action="ignore"):
            distances = np.nanmean(np.linalg.norm(true[:, None] - own, axis=3), axis=2)
        for pair in zip(*linear_sum_assignment(np.nan_to_num(distances, nan=1e9)), strict=True):
            if np.isfinite(distances[pair]):
                switches += last.get(pair[0], pair[1]) != pair[1]
                last[pair[0]] = pair[1]
    return int(switches)


def nearest_centroid(frames: np.ndarray, poses: np.ndarray, count: int) -> np.ndarray:
    """The best assignment to where each track was last seen. It is told the count."""
    centres, last = np.nanmean(poses, axis=1), np.full((count, 2), np.nan)
    identities = np.zeros(len(poses), int)
    for frame in np.unique(frames):
        rows = np.flatnonzero(frames == frame)
        distances = np.linalg.norm(centres[rows, None] - last, axis=2)
        _, identities[rows] = linear_sum_assignment(np.nan_to_num(distances, nan=1e6))
        last[identities[rows]] = centres[rows]
    return identities


def ours(frames: np.ndarray, poses: np.ndarray, count: int | None) -> np.ndarray:
    keypoints = np.concatenate([poses, np.ones_like(poses[..., :1])], axis=2)
    return assign_identities(frames, keypoints, np.ones(len(poses)), count).numbers


def switches_of(tracker: Callable, truth: np.ndarray, count: int | None) -> int:
    present = np.argwhere(np.isfinite(truth).any(axis=(2, 3)))
    present = np.random.default_rng(0).permutation(present)
    frames, animals = present[np.argsort(present[:, 0], kind="stable")].T
    identities = tracker(frames, truth[frames, animals], count)
    found = np.full((len(truth), identities.max() + 1, *truth.shape[2:]), np.nan)
    found[frames, identities] = truth[frames, animals]
    return count_switches(truth, found)


def crossings(rng: np.random.Generator, keypoints: int, animals: int = 5) -> np.ndarray:
    """Animals that wander through each other, with noisy points and gaps of up to ten frames."""
    places = rng.uniform(0, SIDE, animals) + 1j * rng.uniform(0, SIDE, animals)
    angles, speeds = rng.uniform(0, 2 * np.pi, animals), rng.uniform(4, 12, animals)
    body, poses = np.linspace(-0.5, 0.5, keypoints) * LENGTH * (keypoints > 1), []
    for _ in range(FRAMES):
        inwards = SIDE * (0.5 + 0.5j) - places
        angles += rng.normal(0, 0.06, animals)
        angles += 0.15 * np.angle(inwards / np.exp(1j * angles)) * (np.abs(inwards) > SIDE / 3)
        places = places + speeds * np.exp(1j * angles)
        poses.append(places[:, None] + body * np.exp(1j * angles)[:, None])
    truth = np.stack([np.real(poses), np.imag(poses)], -1)
    for animal in np.repeat(range(animals), 3):
        start = rng.integers(5, FRAMES)
        truth[start : start + rng.integers(1, 11), animal] = np.nan
    return truth + rng.normal(0, 1, truth.shape)


def main() -> None:
    files = [file for folder in sys.argv[1:] for file in sorted(Path(folder).rglob("*.slp"))]
    sets = {file.stem: [sleap_io.load_slp(str(file), False).numpy()] for file in files}
    for keypoints in (5, 1):
        rng = np.random.default_rng(keypoints)
        sets[f"crossings, {keypoints} keypoints"] = [
            crossings(rng, keypoints) for _ in range(SCENES)
        ]
    print("| poses | nearest centroid | ours | ours without the count |\n|---|---|---|---|")
    for name, scenes in sets.items():
        totals = [
            sum(switches_of(tracker, x, x.shape[1] if is_told else None) for x in scenes)
            for tracker, is_told in ((nearest_centroid, True), (ours, True), (ours, False))
        ]
        print(f"| {name} | {' | '.join(map(str, totals))} |")


if __name__ == "__main__":
    main()
