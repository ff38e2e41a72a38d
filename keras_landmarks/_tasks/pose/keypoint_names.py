"""Splits keypoint names into words, and chooses the OKS sigmas from them."""

import re

from keras_landmarks.io.poses.labels import DEFAULT_SIGMA, Skeleton, person_sigmas

COCO_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
COCO_NAMES = ["nose", *(f"{side}_{part}" for part in COCO_PARTS for side in ("left", "right"))]
COCO_FLIP = [0, *(index + step for index in range(1, 17, 2) for step in (1, 0))]

Words = tuple[str, ...]


def oks_sigmas(skeleton: Skeleton) -> list[float]:
    """Returns the file's sigmas, or else COCO's for its person skeleton, or else 0.05 for each."""
    if skeleton.sigmas:
        return skeleton.sigmas
    words = [words_of(name) for name in skeleton.keypoint_names]
    unnamed = all(name[:1] == ("point",) for name in words)
    if words == [words_of(name) for name in COCO_NAMES] or (unnamed and skeleton.flip == COCO_FLIP):
        return person_sigmas()
    return [DEFAULT_SIGMA] * len(words)


def words_of(name: str) -> Words:
    """Splits left_eye, LeftEye and "left eye" alike. LAnt gives ("l", "ant")."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower()
    spaced = " ".join(re.findall(r"[^\W\d_]+|\d+", spaced))
    # "cleft", "bright" and "upright" name no side.
    return tuple(re.sub(r"((?<!\bc)left|(?<!\bb)(?<!\bup)right|[左右])", r" \1 ", spaced).split())
