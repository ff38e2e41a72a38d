"""Matches found objects with labelled ones, by their intersection over union."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_landmarks._tasks.pixels.masks.coding import UNLABELLED

MAIN_SCORE = "object_score"
THRESHOLDS = np.arange(10, 20) / 20


@dataclass(frozen=True)
class Match:
    """One image's objects."""

    found: int
    labelled: int
    #: (P, 2) the numbers of a found and a labelled object with an IoU of at least a half.
    pairs: np.ndarray
    #: (P,)
    ious: np.ndarray
    #: The foreground's intersection, and the sum of its two areas.
    overlap: tuple[int, int]

    @property
    def dice(self) -> float:
        return _share(2 * self.overlap[0], self.overlap[1])

    def score(self, threshold: float = 0.5) -> float:
        """TP / (TP + FP + FN). Finding nothing in an empty image is perfect."""
        hits = int(np.sum(self.ious >= threshold))
        return _share(hits, self.found + self.labelled - hits)

    @property
    def count_error(self) -> float:
        return abs(self.found - self.labelled) / max(self.labelled, 1)


def match(found: np.ndarray, truth: np.ndarray) -> Match:
    """Unlabelled pixels are left out, and so is an unmatched object that lies mostly on them."""
    base = int(truth.max()) + 2
    # Only pairs that share a pixel are counted, so the time does not grow with their product.
    is_marked = (found > 0) | (truth > 0)
    codes = found[is_marked].astype(np.int64) * base + truth[is_marked] - UNLABELLED
    codes, shared = np.unique(codes, return_counts=True)
    ours, theirs = codes // base, codes % base + UNLABELLED
    is_void = theirs == UNLABELLED
    in_void = np.bincount(ours, shared * is_void, 1)
    our_areas = np.bincount(ours, shared * ~is_void, 1)
    their_areas = np.bincount(theirs.clip(0), shared * ~is_void, 1)

    both = (ours > 0) & (theirs > 0)
    ours, theirs, shared = ours[both], theirs[both], shared[both]
    ious = shared / (our_areas[ours] + their_areas[theirs] - shared)
    chosen = np.flatnonzero(ious >= 0.5)
    # At exactly a half, an object can have two partners.
    for side in (ours, theirs):
        chosen = chosen[np.unique(side[chosen], return_index=True)[1]]
    counts = (our_areas > 0) & (our_areas >= in_void)
    counts[ours[chosen]] = True
    total = our_areas[1:].sum() + their_areas[1:].sum()
    return Match(
        int(counts[1:].sum()),
        int(np.count_nonzero(their_areas[1:])),
        np.column_stack([ours[chosen], theirs[chosen]]),
        ious[chosen],
        (int(shared.sum()), int(total)),
    )


def mean_scores(matches: Sequence[Match]) -> dict[str, float]:
    def mean(values: list[float]) -> float:
        return float(np.mean(values))

    hits = np.concatenate([each.ious for each in matches])
    found, labelled = sum(x.found for x in matches), sum(x.labelled for x in matches)
    shared, areas = np.sum([each.overlap for each in matches], axis=0)
    return {
        MAIN_SCORE: mean([each.score() for each in matches]),
        "object_score_50_95": mean([x.score(limit) for x in matches for limit in THRESHOLDS]),
        "count_error": mean([each.count_error for each in matches]),
        "precision": _share(len(hits), found),
        "recall": _share(len(hits), labelled),
        "f1": _share(2 * len(hits), found + labelled),
        "panoptic_quality": _share(2 * hits.sum(), found + labelled),
        "dice": mean([each.dice for each in matches]),
        "iou": mean([each.dice / (2 - each.dice) for each in matches]),
        "pooled_dice": _share(2 * shared, areas),
        "objects": labelled,
        "objects_found": found,
    }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 1.0
