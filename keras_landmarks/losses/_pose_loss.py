from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._geometry.grids import cell_centres, xy_to_cells
from keras_landmarks._ops.pose_targets import (
    Objects,
    inside_boxes,
    nearest,
    of_owners,
    read_objects,
)
from keras_landmarks._ops.tensors import sizes

# An object is predicted by the cells within this share of its size from its box's centre.
CORE = 0.22
# The target score of an object whose keypoints are all far off. It rises to 1 with their OKS.
LOWEST_SCORE = 0.25
# Cells of the vote grid vote for a keypoint within this many cells.
VOTE_RADIUS = 2.0
# Few keypoints are hidden, so the cells around those count this much more.
HIDDEN_WEIGHT = 3.0
TOO_LARGE_A_CLASS = "A label's class is too large."
WEIGHTS = {
    "score": 2.0,
    "false_alarm": 3.0,
    "box": 1.0,
    "point": 2.0,
    "seen": 0.2,
    "voter": 0.5,
    "vote": 1.0,
}

#: A term of the loss as each image's sum (B,), each image's count (B,), and what is added to the
#: batch's count before it divides the batch's sum.
Term = tuple[Tensor, Tensor, float]


class PoseLoss:
    """The loss of a `PoseHead`'s candidates, and of keypoint votes if there are any.

    A candidate's score is trained towards the OKS of its own keypoints, so the best pose wins NMS.
    Crowds, and objects without a labelled keypoint, count as neither objects nor background.
    A keypoint's confidence is trained to say whether it is labelled and not hidden. A hidden one
    is still regressed, but gets no votes. Errors count logarithmically, which limits the pull of
    wrong labels. Under `tf.distribute` each replica returns its part, and the
    parts add up to the batch's loss.

    `sample_weight` multiplies what each image adds. An image of weight 0 is also left out of the
    counts that the terms are divided by, so its labels change nothing.

    Args:
        sigmas: Each keypoint's tolerance in OKS.
        stride: The size of a `PoseHead` cell, in input pixels.
        vote_stride: The size of a cell of the votes, in input pixels.

    Shapes:
        loss(labels, outputs, sample_weight (B,) or None) -> a scalar. Labels are as for
        `PoseDetector`, in input pixels. Outputs are the head's, and optionally a `VoteHead`'s too.
    """

    def __init__(self, sigmas: Sequence[float], *, stride: int = 8, vote_stride: int = 4) -> None:
        if not len(sigmas) or min(sigmas) <= 0:
            raise ValueError(f"sigmas needs a positive number a keypoint. Received: {sigmas}")
        self.sigmas = [float(sigma) for sigma in sigmas]
        self.stride = stride
        self.vote_stride = vote_stride

    def __call__(
        self,
        labels: Mapping[str, Any],
        outputs: Mapping[str, Tensor],
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        objects = read_objects(labels, len(self.sigmas))
        terms = self._candidate_terms(objects, outputs)
        if "probabilities" in outputs:
            terms |= self._vote_terms(objects, outputs["probabilities"], outputs["offsets"])
        weights = ops.cast(1.0 if sample_weight is None else sample_weight, "float32")
        return sum(
            WEIGHTS[name]
            * ops.sum(weights * sums)
            / ops.maximum(primitives.batch_total(_ones(weights != 0) * counts) + padding, 1.0)
            for name, (sums, counts, padding) in terms.items()
        )

    def _candidate_terms(self, objects: Objects, outputs: Mapping[str, Tensor]) -> dict[str, Term]:
        centres, num_classes = outputs["centres"][0], outputs["scores"].shape[-1]
        logits, seen = outputs["logits"][..., :num_classes], outputs["logits"][..., num_classes:]
        known = objects.classes < num_classes
        boxes = primitives.checked(objects.boxes, known, TOO_LARGE_A_CLASS)
        radii = ops.maximum(CORE * objects.scales, self.stride)
        middles = (boxes[..., :2] + boxes[..., 2:]) / 2
        owners, near = nearest(centres, middles, radii * _ones(objects.single))
        # Every cell is scored against its nearest object, so that no shape depends on the labels.
        own, positive = Objects(*(of_owners(field, owners) for field in objects)), _ones(near)
        # Every object counts about the same, however many cells it has.
        share = positive * ops.square(self.stride / of_owners(radii, owners))

        tolerances = 2 * own.scales[..., None] * ops.convert_to_tensor(self.sigmas, "float32")
        errors = _length(outputs["keypoints"][..., :2] - own.points) / tolerances
        labelled = _ones(own.labelled)
        per_point = labelled / ops.maximum(ops.sum(labelled, -1, keepdims=True), 1.0)
        oks = ops.stop_gradient(ops.sum(per_point * ops.exp(-ops.square(errors) / 2), -1))
        quality = positive * (LOWEST_SCORE + (1 - LOWEST_SCORE) * oks)
        is_class = own.classes[..., None] == ops.arange(num_classes, dtype="int32")
        targets = _ones(is_class) * quality[..., None]
        ignored = _ones(objects.present & ~objects.single)
        in_ignored = inside_boxes(centres, boxes) * ignored[:, None]
        counted = ops.maximum(positive, 1 - ops.max(in_ignored, -1))[..., None]
        focal = _cross_entropy(targets, logits) * ops.square(targets - outputs["scores"]) * counted
        # The focal weighting ignores low scores, so an empty image's highest is penalised as well.
        best = ops.max(logits, (1, 2))
        false_alarms = ops.softplus(best) * _ones(~ops.any(objects.present, -1))

        per_cell = {
            "box": ops.sum(ops.abs(outputs["boxes"] - own.boxes), -1) / own.scales,
            "point": ops.sum(per_point * ops.log1p(errors), -1),
            "seen": ops.mean(_cross_entropy(_ones(own.visible), seen), -1),
        }
        shares = ops.sum(share, 1)
        return {
            "score": (ops.sum(focal, (1, 2)), ops.sum(positive, 1), 10),
            "false_alarm": (false_alarms, ops.ones_like(best), 0),
            **{name: (ops.sum(share * term, 1), shares, 1) for name, term in per_cell.items()},
        }

    def _vote_terms(
        self, objects: Objects, probabilities: Tensor, offsets: Tensor
    ) -> dict[str, Term]:
        batch, height, width, count = sizes(probabilities)
        centres = cell_centres(height, width, self.vote_stride)
        probabilities = ops.reshape(probabilities, [batch, -1, count])
        cast = ops.transpose(ops.reshape(offsets, [batch, -1, 2, count]), [0, 3, 1, 2])

        points = ops.reshape(ops.transpose(objects.points, [0, 2, 1, 3]), [batch * count, -1, 2])
        labelled, visible = (
            _ones(ops.reshape(ops.transpose(x, [0, 2, 1]), [batch * count, -1]))
            for x in (objects.labelled, objects.visible)
        )
        owners, near = nearest(centres, points, VOTE_RADIUS * self.vote_stride * labelled)
        targets = of_owners(xy_to_cells(points, self.vote_stride), owners)
        wanted = ops.reshape(
            targets - xy_to_cells(centres, self.vote_stride), [batch, count, -1, 2]
        )
        voting = ops.reshape(_ones(near) * of_owners(visible, owners), [batch, count, -1])
        silenced = ops.transpose(ops.reshape(_ones(near), [batch, count, -1]) - voting, [0, 2, 1])
        misses = ops.sum(voting * _length(cast - wanted), (1, 2))

        voting = ops.transpose(voting, [0, 2, 1])
        # An unlabelled keypoint may lie anywhere in its object's box.
        unlabelled = _ones(objects.present[..., None] & ~objects.labelled)
        known = _ones(inside_boxes(centres, objects.boxes) @ unlabelled == 0)
        likelihood = voting * probabilities + (1 - voting) * (1 - probabilities)
        weights = ops.maximum(voting, known) + HIDDEN_WEIGHT * silenced
        cross_entropy = -ops.log(likelihood + 1e-7) * weights
        voters = ops.sum(voting, (1, 2))
        return {"voter": (ops.sum(cross_entropy, (1, 2)), voters, 10), "vote": (misses, voters, 10)}


def _ones(condition: Tensor) -> Tensor:
    return ops.cast(condition, "float32")


def _length(vectors: Tensor) -> Tensor:
    """The Euclidean norm, with a finite gradient at zero."""
    return ops.sqrt(ops.sum(ops.square(vectors), -1) + 1e-4)


def _cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    return ops.softplus(logits) - targets * logits
