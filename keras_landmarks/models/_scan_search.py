"""The layer in which `ScanLandmarker` searches a raw scan for its landmarks, coarse to fine.

An alignment is the affine (4, 4) that lays the mean shape on the specimen, in millimetres.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.affines import centre_of
from keras_landmarks._geometry.anatomy import MAX_SEARCH_SIDE, Anatomy
from keras_landmarks._geometry.tensor_affines import (
    centred_grid,
    depth_inside,
    floats,
    identity,
    invert,
    length,
    multiply,
    transform,
    voxel_spacing,
)
from keras_landmarks._ops.alignment import (
    cube_rotations,
    fit_alignment_robustly,
    quaternion_rotation,
)
from keras_landmarks._ops.crop_votes import (
    VIEW_DIRECTIONS,
    VIEW_TILT,
    Estimate,
    average_views,
    own_votes,
)
from keras_landmarks._ops.scans import Volume, compress, noise_level, shows_nothing, working_volumes
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.models._shape_search import MIN_SCORE, TRUSTED_SCORE, ShapeSearch

ORIGIN = (0, 0, 0)
#: The budget of fine crops for comparing candidate alignments. Few landmarks fit a wrong alignment
#: more easily, and the same budget then covers more candidates.
CROPS_EXAMINED = 64
MIN_CANDIDATES, MAX_CANDIDATES = 2, 8
#: The coarse grid grows in blocks of this many voxels, the last stride of a three-level U-Net.
GRID_BLOCK = 8
#: A scan's extent in blocks is rounded up, unless that adds over this much of a block. The value
#: is irregular so that no common scan size lies on the boundary, where float noise would decide.
GRID_ROUNDING = 0.787
#: The least mean score, over the landmarks in view, at which the specimen counts as present.
MIN_SPECIMEN_SCORE = 0.2


class ShapeFit(NamedTuple):
    points: Tensor  # (K, 3) mm, between the mean shape and the estimate
    alignment: Tensor
    weights: Tensor  # (K,) the scores, reduced for outliers and for points outside the scan
    trust: Tensor  # (K,) 0 where a point comes from the mean shape, 1 where from its votes


class WorkingScan(NamedTuple):
    coarse: Volume
    fine: Volume
    #: These describe the raw scan, with the origin moved to its middle.
    shape: Tensor
    affine: Tensor


class ScanSearch(ShapeSearch):
    anatomy_type, point_keys, radius_key = Anatomy, ("points", "points_mm"), "radius_mm"
    least_shares = (0, 0.45, 0, 0, 0.2)

    def call(self, images: Tensor, affine: Tensor) -> dict[str, Tensor]:
        return self._with_radius(self.uncalibrated(images, affine))

    def uncalibrated(self, images: Tensor, affine: Tensor) -> dict[str, Tensor]:
        """The outputs, with "error_features" in place of "radius_mm"."""

        def one_scan(index: Tensor) -> dict[str, Tensor]:
            values = ops.squeeze(primitives.gather(images, index), 3)
            return self._search(Volume(values, affine[index]))

        return self._search_each(one_scan, sizes(images)[0])

    def compute_output_spec(self, images: Any, affine: Any) -> dict[str, keras.KerasTensor]:
        return self._output_specs(images.shape[0])

    def _search(self, raw: Volume) -> dict[str, Tensor]:
        anatomy, shape = self.anatomy, scans.shape_vector(raw.values)
        # With the origin in the scan's middle, float32 stays precise wherever the scanner's lies.
        middle = transform(raw.affine, ops.expand_dims(centre_of(shape), 0))
        affine = centred_grid(raw.affine[:3, :3], floats(ORIGIN), shape)
        spacings = anatomy.coarse_spacing_mm, anatomy.fine_spacing_mm
        volumes = working_volumes(
            Volume(raw.values, affine), *spacings, anatomy.background_quantile
        )
        scan = WorkingScan(*volumes, shape, affine)

        alignment, points, evidence = self._best_candidate(scan)
        final = self._fine_vote(scan.fine, alignment, points, views=len(VIEW_DIRECTIONS))
        fit = self._fit_shape(scan, final, alignment)

        in_view = self._in_view(scan, fit.points)
        specimen_score = evidence / (ops.sum(in_view) + 0.01)
        # Training teaches the networks to reject blank scans and noise, but a short one may not.
        is_present = (specimen_score >= MIN_SPECIMEN_SCORE) & ~shows_nothing(scan.coarse.values)
        found = is_present & (in_view > 0.5) & (fit.weights >= MIN_SCORE)
        voxel_mm = ops.exp(ops.sum(ops.log(voxel_spacing(affine))) / 3)
        # A point from the mean shape is less certain, by half a standard deviation of the fit.
        uncertainty = final.spread + (1 - fit.trust) * anatomy.tolerance_mm / 6
        aligned = transform(invert(fit.alignment), fit.points)
        features = self._error_features(uncertainty, [final.spread, final.noise], in_view, aligned)
        return {
            "points": transform(invert(affine), fit.points),
            "points_mm": fit.points + middle,
            "scores": final.scores * in_view,
            "spread": final.spread / voxel_mm,
            "error_features": features,
            "found": ops.cast(found, "float32"),
        }

    def _candidate_alignments(self, volume: Volume) -> Tensor:
        """Votes over the whole scan in each orientation, and keeps the most consistent few."""
        anatomy, count = self.anatomy, len(self.anatomy.names)
        rotations = floats(cube_rotations()[: None if anatomy.pose == "aligned" else 1])
        edges = volume.affine[:3, :3] * scans.shape_vector(volume.values)

        def vote(index: Tensor) -> Tensor:
            rotation = rotations[index]
            extent = ops.sum(ops.abs(multiply(ops.transpose(rotation), edges)), 1)
            blocks = extent / (anatomy.coarse_spacing_mm * GRID_BLOCK)
            side = ops.cast(blocks + GRID_ROUNDING, "int32") * GRID_BLOCK
            side = ops.minimum(ops.maximum(side, anatomy.coarse_size), MAX_SEARCH_SIDE)
            found = self._coarse_vote(volume, rotation, floats(ORIGIN), scans.to_sizes(side))
            return ops.concatenate([found.points, ops.expand_dims(found.scores, 1)], 1)

        votes = scans.map_rows(vote, rotations.shape[0], [count, 4])
        alignments, agreement = self._align(votes[:, :, :3], votes[:, :, 3], rotations)
        kept = min(max(CROPS_EXAMINED // count, MIN_CANDIDATES), MAX_CANDIDATES, rotations.shape[0])
        order = ops.top_k(ops.sum(votes[:, :, 3] * agreement, 1), kept)[1]
        return primitives.gather(alignments, order)

    def _best_candidate(self, scan: WorkingScan) -> tuple[Tensor, Tensor, Tensor]:
        """Refines each candidate, and returns the best one's alignment, points and total score."""
        anatomy, count = self.anatomy, len(self.anatomy.names)
        candidates = self._candidate_alignments(scan.coarse)
        side = [anatomy.coarse_size + GRID_BLOCK] * 3
        # Coarse votes and the mean shape are averaged, weighted by their inverse variances.
        variance = anatomy.shape_spread_mm**2
        vote_share = variance / (variance + anatomy.coarse_spacing_mm**2)

        def refine(index: Tensor) -> Tensor:
            """Rows of point and score (K, 4), followed by the refitted alignment (4, 4)."""
            start = candidates[index]
            estimate = self._coarse_vote(scan.coarse, self._axes(start), start[:3, 3], side)
            coarse = self._fit_shape(scan, estimate, start, vote_share)
            estimate = self._fine_vote(scan.fine, coarse.alignment, coarse.points, views=1)
            fine = self._fit_shape(scan, estimate, coarse.alignment)
            scores = ops.expand_dims(ops.sqrt(fine.weights * coarse.weights), 1)
            return ops.concatenate([ops.concatenate([fine.points, scores], 1), fine.alignment], 0)

        refined = scans.map_rows(refine, candidates.shape[0], [count + 4, 4])
        totals = ops.sum(refined[:, :count, 3], 1)
        best = refined[primitives.argmax(totals, 0)]
        return best[count:], best[:count, :3], ops.max(totals)

    def _fit_shape(
        self, scan: WorkingScan, estimate: Estimate, guess: Tensor, vote_share: float = 1.0
    ) -> ShapeFit:
        """Aligns the mean shape to the estimate, then moves its points to the trusted votes."""
        weights = estimate.scores * self._in_view(scan, estimate.points)
        fitted, agreement = self._align(estimate.points[None], weights[None], guess[None, :3, :3])
        alignment, weights = fitted[0], weights * agreement[0]
        expected = transform(alignment, floats(self.anatomy.shape))
        trust = ops.minimum(weights / TRUSTED_SCORE, 1.0) * self._in_view(scan, expected)
        points = expected + vote_share * ops.expand_dims(trust, 1) * (estimate.points - expected)
        return ShapeFit(points, alignment, weights, trust)

    def _in_view(self, scan: WorkingScan, points: Tensor) -> Tensor:
        """1 inside the scan, falling to 0 one coarse voxel outside it."""
        depth = depth_inside(points, scan.shape, scan.affine) / self.anatomy.coarse_spacing_mm
        return ops.minimum(ops.maximum(1 + depth, 0.0), 1.0)

    def _align(self, points: Tensor, weights: Tensor, guess: Tensor) -> tuple[Tensor, ...]:
        shape, tolerance = floats(self.anatomy.shape), self.anatomy.tolerance_mm
        return fit_alignment_robustly(shape, points, weights, guess, tolerance)

    def _axes(self, alignment: Tensor) -> Tensor:
        return alignment[:3, :3] if self.anatomy.pose == "aligned" else identity(3)

    def _coarse_vote(self, volume: Volume, axes: Tensor, centre: Tensor, side: list) -> Estimate:
        spacing = self.anatomy.coarse_spacing_mm
        grid = centred_grid(axes * spacing, centre, ops.stack(side))
        crop = compress(volume.crops(grid[None], side))
        found = scans.call_layer(self.coarse, crop, training=False)
        points = transform(grid, found["points"][0])
        return Estimate(points, found["scores"][0], found["spread"][0] * spacing)

    def _fine_vote(
        self, volume: Volume, alignment: Tensor, centres: Tensor, *, views: int
    ) -> Estimate:
        """Votes in a small crop around each centre. Every second view is mirrored, if it can be."""
        anatomy, count = self.anatomy, len(self.anatomy.names)
        side, own = [anatomy.fine_size] * 3, np.arange(count, dtype=np.int32)
        directions = floats(VIEW_DIRECTIONS * (views > 1))
        quaternions = ops.pad(directions * VIEW_TILT, [[0, 0], [1, 0]], constant_values=1)
        tilts = quaternion_rotation(quaternions)
        axes = self._axes(alignment) * anatomy.fine_spacing_mm

        def vote(view: Tensor) -> Tensor:
            mirrored = (view % 2 == 1) & ops.convert_to_tensor(anatomy.partners >= 0)
            share = ops.reshape(ops.cast(mirrored, "float32"), [-1, 1, 1])
            handedness = share * floats(anatomy.reflection) + (1 - share) * identity(3)
            steps = multiply(multiply(axes, handedness), tilts[view])
            shift = ops.sum(axes * directions[views - 1 - view], 1)
            grids = centred_grid(steps, centres + shift, side)
            crops = volume.crops(grids, side)
            votes = scans.call_layer(self.fine.network, compress(crops), training=False)
            votes = own_votes(votes, ops.where(mirrored, anatomy.partners, own))
            found = scans.call_layer(self.fine.decoder, votes, training=False)
            points = transform(grids, found["points"])[:, 0]
            spread = found["spread"] * length(axes[0])
            return ops.concatenate([points, found["scores"], spread, noise_level(crops)], 1)

        return average_views(scans.map_rows(vote, views, [count, 6]), 3)
