"""Copies a SLEAP file with other tracks. Saving it anew could lose the frames that it holds."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from keras_landmarks._errors import InputError


def copy_with_tracks(
    source: Path, target: Path, labels: Any, names: list[str], videos: Mapping[int, str]
) -> None:
    """`labels` were read from `source`, and each pose's `track` is now an index into `names`.

    `videos` gives new paths, by the video's index.
    """
    others = [*labels.rois, *labels.masks, *labels.bboxes, *labels.centroids]
    if any(other.track for other in others):
        raise InputError(f"{source} has tracks of masks, boxes or centroids. Write a .csv file.")
    shutil.copyfile(source, target)
    with h5py.File(target, "a") as file:
        instances, starts = file["instances"][:], file["frames"]["instance_id_start"]
        for frame, start in zip(labels, starts.tolist(), strict=True):
            instances["track"][start : start + len(frame)] = [pose.track for pose in frame]
        if "tracking_score" in instances.dtype.names:
            instances["tracking_score"] = 0
        stated = [json.loads(video) for video in file["videos_json"]]
        for index, path in videos.items():
            stated[index]["filename"] = stated[index]["backend"]["filename"] = path
        tracks = [[0, name] for name in names]
        tables = {
            "instances": instances,
            "videos_json": _rows(stated),
            "tracks_json": _rows(tracks),
        }
        for key, table in tables.items():
            del file[key]
            file.create_dataset(key, data=table, maxshape=(None,))


def _rows(values: list) -> np.ndarray:
    return np.array([json.dumps(value).encode() for value in values], bytes)
