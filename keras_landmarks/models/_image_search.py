"""The layer in which `ImageLandmarker` searches a photograph for its landmarks, coarse to fine.

An alignment is the affine (3, 3) that lays the mean shape on the specimen's pixels. Points are kept
in the mean shape's frame where they can be, so that no threshold depends on the photograph's size.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.affines import centre_of
from keras_landmarks._geometry.anatomy import SEARCHED_TURNS, ImageAnatomy
from keras_landmarks._geometry.tensor_affines import (
    centred_grid,
    compose,
    depth_inside,
    floats,
    identity,
    invert,
    length,
    multiply,
    transform,
)
from keras_landmarks._ops.alignment import fit_alignment_robustly
from keras_landmarks._ops.crop_votes import Estimate, average_views, own_votes
from keras_landmarks._ops.photographs import Photograph
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.models._shape_search import MIN_SCORE, TRUSTED_SCORE, ShapeSearch

#: This many alignments are looked at again, and the best is then seen in as many views.
CANDIDATES = 6
FINE_VIEWS = 4
#: Views differ by up to this angle, in radians, and this share of their size.
VIEW_TURN, VIEW_ZOOM = 0.1, 0.05
#: The search grid grows in blocks of this many pixels, up to the limit.
GRID_BLOCK, MAX_SEARCH_SIDE = 16, 640
GRID_ROUNDING = 0.787
#: Where a specimen looks alike in two poses, this factor favours the pose of the training set.
UNUSUAL_PRIOR = 0.9
#: Another pose that has over this share of the best one's evidence widens the radius.
RIVAL = 0.8
#: The least mean score, over the landmarks in view, at which the specimen counts as present.
MIN_SPECIMEN_SCORE = 0.3
#: A photograph whose coarse pixels differ by less, out of 255, is blank.
BLANK = 8.0


class Coarse(NamedTuple):
    alignment: Tensor
    estimate: Estimate  # in the mean shape's frame
    evidence: Tensor  # the sum of the scores, weighted by their agreement with the mean shape
    ambiguity: Tensor  # (K,) how far a rival pose would move each point, by its share of the doubt


def _turns(angles: np.ndarray) -> np.ndarray:
    cosine, sine = np.cos(angles), np.sin(angles)
    return np.stack([cosine, -sine, sine, cosine], 1).reshape(-1, 2, 2)


def _views(count: int) -> tuple[Tensor, Tensor]:
    """The slightly different axes (N, 2, 2) of several views, and their shifts (N, 2) in pixels."""
    phases = (np.arange(count) + 0.25) * 2 * np.pi / count
    zooms = 1 + VIEW_ZOOM * np.sin(phases).reshape(-1, 1, 1)
    return floats(_turns(VIEW_TURN * np.cos(phases)) * zooms), floats(1.5 * _turns(phases)[:, 0])


class ImageSearch(ShapeSearch):
    anatomy_type, point_keys, radius_key = ImageAnatomy, ("points",), "radius"
    least_shares = (0, 0.3, 0.25, 0.25, 0.1)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A weight, because only training can tell whether the networks see which side is which.
        self.mirrored_prior = self.add_weight((), "ones", trainable=False, name="mirrored_prior")

    def call(self, images: Tensor) -> dict[str, Tensor]:
        return self._with_radius(self.uncalibrated(images))

    def uncalibrated(self, images: Tensor) -> dict[str, Tensor]:
        """The outputs, with "error_features" in place of "radius"."""
        return self._search_each(
            lambda index: self._search(primitives.gather(images, index)), sizes(images)[0]
        )

    def compute_output_spec(self, images: Any) -> dict[str, keras.KerasTensor]:
        return self._output_specs(images.shape[0])

    def _search(self, image: Tensor) -> dict[str, Tensor]:
        anatomy, frame = self.anatomy, scans.shape_vector(image)[:2]
        spacings = ops.sqrt(frame[0] * frame[1]) / floats(anatomy.frame_sizes)
        original = Photograph(image, floats(1))
        photograph = original.at_spacing(ops.min(spacings) * anatomy.fine_spacing)
        coarse = self._best_candidate(photograph, *self._candidates(photograph, frame, spacings))
        alignment, spacing = coarse.alignment, length(coarse.alignment[0, :2])

        def in_view(points: Tensor) -> Tensor:
            """1 inside the photograph, falling to 0 one coarse pixel outside it."""
            depth = depth_inside(transform(alignment, points), frame, identity(3)) / spacing
            return ops.minimum(ops.maximum(1 + depth, 0.0), 1.0)

        first = coarse.estimate
        trust = ops.minimum(first.scores / MIN_SCORE, 1.0)
        centres = _between(floats(anatomy.shape), first.points, trust)
        fine = self._fine_vote(
            photograph.at_spacing(spacing * anatomy.fine_spacing), alignment, centres
        )
        share = ops.minimum(fine.scores / TRUSTED_SCORE, 1.0)
        points = _between(centres, fine.points, share)

        visible = in_view(points)
        scores = ops.sqrt(fine.scores * first.scores) * visible
        specimen_score = ops.minimum(coarse.evidence, ops.sum(scores)) / (ops.sum(visible) + 0.01)
        overview = photograph.at_spacing(spacings[0]).values
        contrast = ops.max(ops.max(overview, (0, 1)) - ops.min(overview, (0, 1)))
        is_present = (specimen_score >= MIN_SPECIMEN_SCORE) & (contrast > BLANK)
        is_present &= ops.mean(visible) > 0.4
        found = is_present & (visible > 0.5) & (scores >= MIN_SCORE)
        spread = share * fine.spread + (1 - share) * first.spread
        apart = length(fine.points - centres)
        uncertainty = spread + (1 - trust) * anatomy.tolerance / 6 + coarse.ambiguity / 2
        features = self._error_features(uncertainty, [first.spread, apart], visible, points)
        return {
            "points": transform(alignment, points),
            "scores": scores,
            "spread": spread * spacing,
            "error_features": features * spacing,
            "found": ops.cast(found, "float32"),
        }

    def _poses(self) -> np.ndarray:
        """The turns and sides (P, 2, 2) to search, the usual one first."""
        count = 1 if self.anatomy.pose == "any" else SEARCHED_TURNS
        poses = _turns(np.arange(count) * 2 * np.pi / count)
        return np.concatenate(
            [poses, poses @ self.anatomy.reflection][: 1 + self.anatomy.is_handed]
        )

    def _candidates(
        self, photograph: Photograph, frame: Tensor, spacings: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Votes over the whole photograph in each size and pose. Keeps the most consistent few."""
        poses = self._poses()
        count, levels = len(self.anatomy.names), len(self.anatomy.frame_sizes)
        # Half a turn and a mirror image cover the same rectangle, so such poses form one batch.
        groups = min(len(poses), SEARCHED_TURNS // 2)
        order = np.arange(len(poses)).reshape(-1, groups).T
        grouped = floats(poses[order])

        def at_size(level: Tensor) -> Tensor:
            shrunk = photograph.at_spacing(spacings[level])

            def vote(group: Tensor) -> Tensor:
                extent = ops.max(ops.sum(ops.abs(grouped[group]) * frame[:, None], 1), 0)
                blocks = ops.floor(extent / (spacings[level] * GRID_BLOCK) + GRID_ROUNDING)
                side = ops.minimum(ops.maximum(blocks, 2.0) * GRID_BLOCK, MAX_SEARCH_SIDE)
                steps = grouped[group] * spacings[level]
                views = compose(steps, centre_of(frame) + ops.zeros_like(steps[:, 0]))
                return self._coarse_vote(shrunk, views, scans.to_sizes(side))

            return scans.map_rows(vote, groups, [order.shape[1], count, 4])

        votes = scans.map_rows(at_size, levels, [len(poses), count, 4])
        steps = ops.reshape(ops.reshape(spacings, [-1, 1, 1, 1, 1]) * grouped, [-1, 2, 2])
        views = compose(steps, centre_of(frame) + ops.zeros_like(steps[:, 0]))
        alignments, evidence = self._realigned(views, ops.reshape(votes, [-1, count, 4]))
        numbers = np.tile(order.ravel(), levels)
        is_mirrored = floats(numbers >= SEARCHED_TURNS)
        priors = floats(np.where(numbers, UNUSUAL_PRIOR, 1))
        priors = priors * (1 + is_mirrored * (floats(self.mirrored_prior) - 1))
        # Rounded, so that every runtime breaks a tie between empty views in the same way.
        ranks = ops.round(evidence * priors * 100) - floats(np.arange(priors.shape[0]) * 1e-3)
        kept = min(CANDIDATES, priors.shape[0])
        best = primitives.gather(ops.top_k(ranks, kept)[1], np.arange(CANDIDATES, dtype="i") % kept)
        return primitives.gather(alignments, best), primitives.gather(priors, best)

    def _best_candidate(self, photograph: Photograph, candidates: Tensor, priors: Tensor) -> Coarse:
        """Looks at each candidate on its own, and then at the best one in several views."""
        count, side = len(self.anatomy.names), [self.anatomy.coarse_size + GRID_BLOCK] * 2
        tilts, shape = compose(*_views(CANDIDATES)), floats(self.anatomy.shape)

        def look(_: Any, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            views, priors, ambiguity = state[:3]
            votes = self._coarse_vote(photograph.at_spacing(length(views[0, 0, :2])), views, side)
            alignments, evidence = self._realigned(views, votes)
            weighted = evidence * priors
            best = alignments[primitives.argmax(weighted, 0)]
            rivalry = ops.relu(weighted / (ops.max(weighted) + 1e-6) - RIVAL) / (1 - RIVAL)
            moved = length(transform(multiply(invert(best), alignments), shape) - shape)
            doubts = ops.expand_dims(rivalry, 1) * ops.relu(moved - self.anatomy.tolerance)
            ambiguity = ops.maximum(ambiguity, ops.max(doubts, 0))
            votes = ops.concatenate([transform(views, votes[:, :, :2]), votes[:, :, 2:]], 2)
            state = multiply(best, tilts), ops.ones_like(priors), ambiguity, best, votes, evidence
            return tuple(map(ops.reshape, state, shapes))

        each = [CANDIDATES]
        shapes = [[*each, 3, 3], each, [count], [3, 3], [*each, count, 4], each]
        start = [*map(ops.reshape, (candidates, priors), shapes), *map(ops.zeros, shapes[2:])]
        *_, ambiguity, alignment, votes, evidence = scans.fori_loop(0, 2, look, tuple(start))
        to_shape = invert(alignment)
        seen = ops.concatenate([transform(to_shape, votes[:, :, :2]), votes[:, :, 2:]], 2)
        estimate = average_views(seen, 2)
        # The best view's alignment is refitted to the mean of all.
        refit, _ = self._fit(estimate.points[None], estimate.scores[None])
        estimate = estimate._replace(points=transform(invert(refit[0]), estimate.points))
        return Coarse(multiply(alignment, refit[0]), estimate, ops.mean(evidence), ambiguity)

    def _coarse_vote(self, photograph: Photograph, views: Tensor, side: list) -> Tensor:
        """(N, K, 4) rows of point, score and spread, in the frames of N alignments."""
        middle = centre_of(ops.cast(ops.stack(side), "float32"))
        grids = centred_grid(views[:, :2, :2], views[:, :2, 2], ops.stack(side))
        found = scans.call_layer(self.coarse, photograph.crops(grids, side), training=False)
        rest = ops.stack([found["scores"], found["spread"]], 2)
        # Without any vote, the decoder's guess would depend on rounding.
        points = ops.where(rest[:, :, :1] > 0, found["points"] - middle, floats(self.anatomy.shape))
        return ops.concatenate([points, rest], 2)

    def _realigned(self, views: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
        """Fits the mean shape to each view's votes. Also returns the evidence (N,) for each."""
        fitted, agreement = self._fit(votes[:, :, :2], votes[:, :, 2])
        return multiply(views, fitted), ops.sum(votes[:, :, 2] * agreement, 1)

    def _fit(self, points: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        guess = identity(2) + ops.zeros_like(ops.expand_dims(points[:, 0], 1))
        shape, tolerance = floats(self.anatomy.shape), self.anatomy.tolerance
        # The small constant holds the fit still where nothing votes.
        return fit_alignment_robustly(shape, points, scores + 1e-4, guess, tolerance)

    def _fine_vote(self, photograph: Photograph, alignment: Tensor, centres: Tensor) -> Estimate:
        """Votes in a small crop around each centre, in several views."""
        anatomy, count = self.anatomy, len(self.anatomy.names)
        side, own = [anatomy.fine_size] * 2, np.arange(count, dtype=np.int32)
        axes, shifts = (x * anatomy.fine_spacing for x in _views(FINE_VIEWS))

        def vote(view: Tensor) -> Tensor:
            steps = axes[view] + ops.zeros((count, 2, 2))
            grids = centred_grid(steps, centres + shifts[view], side)
            crops = photograph.crops(multiply(alignment, grids), side)
            votes = own_votes(scans.call_layer(self.fine.network, crops, training=False), own)
            found = scans.call_layer(self.fine.decoder, votes, training=False)
            points = transform(grids, found["points"])[:, 0]
            spread = found["spread"] * anatomy.fine_spacing
            return ops.concatenate([points, found["scores"], spread], 1)

        return average_views(scans.map_rows(vote, FINE_VIEWS, [count, 4]), 2)


def _between(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    return start + ops.expand_dims(share, 1) * (end - start)
