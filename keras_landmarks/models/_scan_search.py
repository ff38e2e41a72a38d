"""`ScanLandmarker`'s way from a raw scan to points, as one layer."""

import itertools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.anatomy import MAX_SEARCH_SIDE, Anatomy
from keras_landmarks._geometry.grids import centre_of
from keras_landmarks._geometry.tensor_affines import (
    centred_grid,
    depth_inside,
    invert,
    length,
    multiply,
    transform,
    voxel_spacing,
)
from keras_landmarks._ops.alignment import fit_pose_robustly, quaternion_rotation
from keras_landmarks._ops.loops import map_rows
from keras_landmarks._ops.scans import (
    Volume,
    compress,
    noise_level,
    shows_nothing,
    working_volumes,
)
from keras_landmarks._ops.shapes import sizes
from keras_landmarks.layers._base import Float32Layer
from keras_landmarks.models.vote_landmarker import VoteLandmarker

# Fine views are turned by about 9 degrees, and shifted by a voxel, along these directions.
VIEW_DIRECTIONS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], "f") / 3**0.5
VIEW_TILT = 0.08
#: Few landmarks fit a wrong pose more easily, so more poses get a fine look, for the same cost.
CROPS_EXAMINED = 64
#: From this score, a fine vote is trusted wholly; below it, the mean shape has a say.
TRUSTED_SCORE = 0.3
MIN_SCORE = 0.05
#: The least mean score, over landmarks in view, at which the specimen counts as present.
MIN_SPECIMEN_SCORE = 0.2
#: Signs of a point's error: a constant, its own doubt, the scan's mean spread, the scan's noise.
SIGNS = 4
WIDTHS = {"points": 3, "points_mm": 3, "scores": 1, "spread": 1, "found": 1, "signs": SIGNS}


class Estimate(NamedTuple):
    points: tf.Tensor  # (K, 3) mm
    scores: tf.Tensor  # (K,)
    spread: tf.Tensor  # (K,) mm
    noise: tf.Tensor | None = None  # (K,) around each point, in the specimen's intensities


class ScanSearch(Float32Layer):
    def __init__(
        self, coarse: VoteLandmarker, fine: VoteLandmarker, anatomy: Anatomy, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.coarse = coarse
        self.fine = fine
        self.anatomy = anatomy
        self.calibration = self.add_weight((SIGNS,), "zeros", trainable=False, name="calibration")
        self.calibration.assign([0.0, 1.0, 0.0, 0.0])
        self.built = True

    def call(self, images: tf.Tensor, affine: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self.uncalibrated(images, affine)
        outputs["radius_mm"] = tf.reduce_sum(outputs.pop("signs") * self.calibration, 2)
        return outputs

    def uncalibrated(self, images: tf.Tensor, affine: tf.Tensor) -> dict[str, tf.Tensor]:
        """The outputs, with the "signs" (B, K, SIGNS) of error in place of "radius_mm"."""

        def one_scan(index: tf.Tensor) -> tf.Tensor:
            values = tf.reshape(tf.gather(images, index), tf.shape(images)[1:4])
            found = self._search(Volume(tf.ensure_shape(values, [None] * 3), affine[index]))
            return tf.concat([tf.reshape(found[key], [-1, WIDTHS[key]]) for key in WIDTHS], 1)

        shape = [len(self.anatomy.names), sum(WIDTHS.values())]
        parts = tf.split(map_rows(one_scan, sizes(images)[0], shape), list(WIDTHS.values()), 2)
        outputs = {
            key: part if WIDTHS[key] > 1 else tf.squeeze(part, 2)
            for key, part in zip(WIDTHS, parts, strict=True)
        }
        return outputs | {"found": outputs["found"] > 0}

    def compute_output_spec(self, images: Any, affine: Any) -> dict[str, keras.KerasTensor]:
        each = (images.shape[0], len(self.anatomy.names))
        specs = {key: keras.KerasTensor((*each, 3)) for key in ("points", "points_mm")}
        specs |= {key: keras.KerasTensor(each) for key in ("scores", "spread", "radius_mm")}
        return specs | {"found": keras.KerasTensor(each, "bool")}

    def _search(self, raw: Volume) -> dict[str, tf.Tensor]:
        anatomy, shape = self.anatomy, tf.shape(raw.values)
        # About the scan's middle, float32 is precise however far away the scanner's origin lies.
        middle = transform(raw.affine, tf.expand_dims(centre_of(tf.cast(shape, tf.float32)), 0))
        scan = Volume(raw.values, centred_grid(raw.affine[:3, :3], tf.zeros(3), shape))
        coarse, fine = working_volumes(
            scan, anatomy.coarse_spacing_mm, anatomy.fine_spacing_mm, anatomy.background_quantile
        )

        def in_view(points: tf.Tensor) -> tf.Tensor:
            """1 inside the scan, falling to 0 one coarse voxel outside it."""
            depth = depth_inside(points, shape, scan.affine) / anatomy.coarse_spacing_mm
            return tf.minimum(tf.maximum(1 + depth, 0.0), 1.0)

        def settle(estimate: Estimate, pose: tf.Tensor, share: float) -> tuple[tf.Tensor, ...]:
            """Refits the pose, and moves from the mean shape towards the points it trusts."""
            weights = estimate.scores * in_view(estimate.points)
            pose, agreement = self._fit(estimate.points[None], weights[None], pose[None, :3, :3])
            pose, weights = pose[0], weights * agreement[0]
            expected = transform(pose, anatomy.shape)
            trust = tf.minimum(weights / TRUSTED_SCORE, 1.0) * in_view(expected)
            points = expected + share * tf.expand_dims(trust, 1) * (estimate.points - expected)
            return points, pose, weights, trust

        def examine(index: tf.Tensor) -> tf.Tensor:
            """One candidate's points and their evidence (K, 4), above its refitted pose (4, 4)."""
            pose = candidates[index]
            side = [anatomy.coarse_size + 8] * 3
            rough = self._coarse_vote(coarse, self._axes(pose), pose[:3, 3], side)
            variance = anatomy.shape_spread_mm**2
            share = variance / (variance + anatomy.coarse_spacing_mm**2)
            points, pose, rough_weights, _ = settle(rough, pose, share)
            closer = self._fine_vote(fine, pose, points, views=1)
            points, pose, weights, _ = settle(closer, pose, 1.0)
            evidence = tf.expand_dims(tf.sqrt(weights * rough_weights), 1)
            return tf.concat([tf.concat([points, evidence], 1), pose], 0)

        count, candidates = len(anatomy.names), self._likely_poses(coarse)
        examined = map_rows(examine, candidates.shape[0], [count + 4, 4])
        totals = tf.reduce_sum(examined[:, :count, 3], 1)
        best = examined[tf.argmax(totals, output_type=tf.int32)]
        exact = self._fine_vote(fine, best[count:], best[:count, :3], views=len(VIEW_DIRECTIONS))
        points, _, weights, trust = settle(exact, best[count:], 1.0)

        seen = in_view(points)
        specimen = tf.reduce_max(totals) / (tf.reduce_sum(seen) + 0.01)
        # Training teaches the networks to reject blanks and noise, but a short one may not.
        is_present = (specimen >= MIN_SPECIMEN_SCORE) & ~shows_nothing(coarse.values)
        found = is_present & (seen > 0.5) & (weights >= MIN_SCORE)
        doubt = exact.spread + (1 - trust) * anatomy.tolerance_mm / 6
        shares = (seen + 1e-6) / tf.reduce_sum(seen + 1e-6)
        of_scan = [tf.reduce_sum(shares * sign) for sign in (exact.spread, exact.noise)]
        ones = tf.ones_like(doubt)
        voxel = tf.exp(tf.reduce_sum(tf.math.log(voxel_spacing(scan.affine))) / 3)
        return {
            "points": transform(invert(scan.affine), points),
            "points_mm": points + middle,
            "scores": exact.scores * seen,
            "spread": exact.spread / voxel,
            "signs": tf.stack([ones, doubt, *(ones * sign for sign in of_scan)], 1),
            "found": tf.cast(found, tf.float32),
        }

    def _likely_poses(self, volume: Volume) -> tf.Tensor:
        """Votes over the whole scan in each orientation, and keeps the most consistent few."""
        anatomy = self.anatomy
        turns = tf.constant(_cube_rotations()[: None if anatomy.pose == "aligned" else 1])
        edges = volume.affine[:3, :3] * tf.cast(tf.shape(volume.values), tf.float32)

        def vote(index: tf.Tensor) -> tf.Tensor:
            turn = turns[index]
            extent = tf.reduce_sum(tf.abs(multiply(tf.transpose(turn), edges)), 1)
            cells = tf.cast(extent / (anatomy.coarse_spacing_mm * 8) + 0.787, tf.int32)
            side = tf.minimum(tf.maximum(cells * 8, anatomy.coarse_size), MAX_SEARCH_SIDE)
            found = self._coarse_vote(volume, turn, tf.zeros(3), tf.unstack(side, 3))
            return tf.concat([found.points, tf.expand_dims(found.scores, 1)], 1)

        votes = map_rows(vote, turns.shape[0], [len(anatomy.names), 4])
        poses, agreement = self._fit(votes[:, :, :3], votes[:, :, 3], turns)
        kept = min(max(CROPS_EXAMINED // len(anatomy.names), 2), 8, turns.shape[0])
        order = tf.math.top_k(tf.reduce_sum(votes[:, :, 3] * agreement, 1), kept).indices
        return tf.ensure_shape(tf.gather(poses, order), [kept, 4, 4])

    def _fit(
        self, points: tf.Tensor, weights: tf.Tensor, guess: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        anatomy = self.anatomy
        return fit_pose_robustly(anatomy.shape, points, weights, guess, anatomy.tolerance_mm)

    def _axes(self, pose: tf.Tensor) -> tf.Tensor:
        return pose[:3, :3] if self.anatomy.pose == "aligned" else tf.eye(3)

    def _coarse_vote(
        self, volume: Volume, axes: tf.Tensor, centre: tf.Tensor, side: list
    ) -> Estimate:
        spacing = self.anatomy.coarse_spacing_mm
        grid = centred_grid(axes * spacing, centre, tf.stack(side))
        found = self.coarse(compress(volume.crops(grid[None], side)), training=False)
        points = transform(grid, found["points"][0])
        return Estimate(points, found["scores"][0], found["spread"][0] * spacing)

    def _fine_vote(
        self, volume: Volume, pose: tf.Tensor, centres: tf.Tensor, *, views: int
    ) -> Estimate:
        """Votes in a small crop around each centre. Views differ a little, or by a mirror."""
        anatomy, count = self.anatomy, len(self.anatomy.names)
        side, own = [anatomy.fine_size] * 3, np.arange(count, dtype=np.int32)
        directions = tf.constant(VIEW_DIRECTIONS * (views > 1))
        turns = quaternion_rotation(
            tf.pad(directions * VIEW_TILT, [[0, 0], [1, 0]], constant_values=1)
        )
        axes = self._axes(pose) * anatomy.fine_spacing_mm

        def vote(view: tf.Tensor) -> tf.Tensor:
            mirrored = (view % 2 == 1) & tf.constant(anatomy.partners >= 0)
            share = tf.reshape(tf.cast(mirrored, tf.float32), [-1, 1, 1])
            handedness = share * anatomy.reflection + (1 - share) * tf.eye(3)
            steps = multiply(multiply(axes, handedness), turns[view])
            shift = tf.reduce_sum(axes * directions[views - 1 - view], 1)
            grids = centred_grid(steps, centres + shift, side)
            crops = volume.crops(grids, side)
            votes = self.fine.network(compress(crops), training=False)
            found = self.fine.decoder(own_votes(votes, tf.where(mirrored, anatomy.partners, own)))
            points = transform(grids, found["points"])[:, 0]
            spread = found["spread"] * length(axes[0])
            return tf.concat([points, found["scores"], spread, noise_level(crops)], 1)

        found = map_rows(vote, views, [count, 6])
        weights = tf.square(found[:, :, 3:4]) + 1e-6
        weights /= tf.reduce_sum(weights, 0)
        points = tf.reduce_sum(weights * found[:, :, :3], 0)
        misses = tf.concat([found[:, :, :3] - points, found[:, :, 4:5]], 2)
        spread = tf.sqrt(tf.reduce_sum(weights * tf.square(misses), [0, 2]))
        means = tf.reduce_mean(found, 0)
        return Estimate(points, means[:, 3], spread, means[:, 5])


def own_votes(votes: dict[str, tf.Tensor], landmarks: tf.Tensor) -> dict[str, tf.Tensor]:
    """Of each crop's votes, those for the one landmark (N,) that it was cut for."""
    count, *grid, total = sizes(votes["probabilities"])
    chosen = tf.expand_dims(tf.one_hot(landmarks, total), 1)

    def pick(tensor: tf.Tensor) -> tf.Tensor:
        picked = tf.reduce_sum(tf.reshape(tensor, [count, -1, total]) * chosen, 2)
        return tf.reshape(picked, [count, *grid, tensor.shape[-1] // total])

    return {key: pick(tensor) for key, tensor in votes.items()}


def _cube_rotations() -> np.ndarray:
    """All 24, the identity first."""
    matrices = [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    return np.array([matrix for matrix in matrices if np.linalg.det(matrix) > 0], np.float32)
