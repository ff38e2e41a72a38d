"""Divides labelled frames into stretches of video, because neighbouring frames are near copies."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from keras_landmarks.io import PoseImage

#: Frames that lie further apart than this are separate pictures.
FAR_APART = 100
#: A longer run of close frames than this share of all is cut, so that a part can be held back.
STRETCHES = 13


def stretches(images: Sequence[PoseImage]) -> list[str | None]:
    """Names each image's stretch. An image that is not a frame of a video has none."""
    by_video = defaultdict(list)
    for index, image in enumerate(images):
        if image.video is not None and image.frame is not None:
            by_video[image.video].append((image.frame, index))
    names: list[str | None] = [None] * len(images)
    longest = max(len(images) / STRETCHES, 1)
    for video, members in by_video.items():
        ordered = np.array(sorted(members))
        for run in np.split(ordered, np.flatnonzero(np.diff(ordered[:, 0]) > FAR_APART) + 1):
            for stretch in np.array_split(run, max(round(len(run) / longest), 1)):
                for index in stretch[:, 1]:
                    names[index] = f"{video}, from frame {stretch[0, 0]}"
    return names
