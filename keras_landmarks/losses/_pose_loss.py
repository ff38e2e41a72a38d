from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._geometry.grids import cell_centres, xy_to_cells
from keras_landmarks._ops.pose_targets import Objects, inside_boxes, nearest, read_objects
from keras_landmarks._ops.tensors import sizes

# An object is predicted by the cells within this share of its size from its box's centre.
CORE = 0.22
# The target score of an object whose keypoints are all far off. It rises to 1 with their OKS.
LOWEST_SCORE = 0.25
# Cells of the vote grid vote for a keypoint within this many cells.
VOTE_RADIUS = 2.0
WEIGHTS = {
    "score": 2.0,
    "false_alarm": 3.0,
    "box": 1.0,
    "point": 2.0,
    "seen": 0.2,
    "voter": 0.5,
    "vote": 1.0,
}


class PoseLoss:
    """The loss of a `PoseHead`'s candidates, and of keypoint votes if there are any.

    A candidate's score is trained towards the OKS of its own keypoints, so the best pose wins NMS.
    Crowds, and objects without a labelled keypoint, count as neither objects nor background.
    A keypoint's confidence is trained to say whether it is labelled. Errors count logarithmically,
    which limits the pull of wrong labels. Under `tf.distribute` each replica returns its part, and
    the parts add up to the batch's loss.

    Args:
        sigmas: Each keypoint's tolerance in OKS.
        stride: The size of a `PoseHead` cell, in input pixels.
        vote_stride: The size of a cell of the votes, in input pixels.

    Shapes:
        loss(labels, outputs) -> a scalar. Labels are as for `PoseDetector`, in input pixels.
        Outputs are the head's, and optionally a `VoteHead`'s as well.
    """

    def __init__(self, sigmas: Sequence[float], *, stride: int = 8, vote_stride: int = 4) -> None:
        if not len(sigmas) or min(sigmas) <= 0:
            raise ValueError(f"sigmas needs a positive number a keypoint. Received: {sigmas}")
        self.sigmas = [float(sigma) for sigma in sigmas]
        self.stride = stride
        self.vote_stride = vote_stride

    def __call__(self, labels: Mapping[str, Any], outputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        objects = read_objects(labels, len(self.sigmas))
        terms = self._candidate_terms(objects, outputs)
        if "probabilities" in outputs:
            terms |= self._vote_terms(objects, outputs["probabilities"], outputs["offsets"])
        return tf.add_n([WEIGHTS[name] * term for name, term in terms.items()])

    def _candidate_terms(
        self, objects: Objects, outputs: Mapping[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        centres, num_classes = outputs["centres"][0], outputs["scores"].shape[-1]
        tf.debugging.assert_less(objects.classes, num_classes, "A label's class is too large.")
        middles = (objects.boxes[..., :2] + objects.boxes[..., 2:]) / 2
        radii = tf.maximum(CORE * objects.scales, self.stride) * _ones(objects.single)
        owners, positive = nearest(centres, middles, radii)
        cells = tf.where(positive)
        rows = tf.stack([cells[:, 0], tf.cast(tf.gather_nd(owners, cells), tf.int64)], -1)
        own = Objects(*(tf.gather_nd(field, rows) for field in objects))
        boxes, keypoints, logits = (
            tf.gather_nd(outputs[key], cells) for key in ("boxes", "keypoints", "logits")
        )
        # Every object counts about the same, however many cells it has.
        share = tf.square(self.stride / tf.gather_nd(radii, rows))
        total = primitives.batch_total(share) + 1

        errors = _length(keypoints[..., :2] - own.points) / (2 * own.scales[:, None] * self.sigmas)
        labelled = _ones(own.labelled)
        per_point = labelled / tf.reduce_sum(labelled, -1, keepdims=True)
        oks = tf.stop_gradient(tf.reduce_sum(per_point * tf.exp(-tf.square(errors) / 2), -1))
        quality = LOWEST_SCORE + (1 - LOWEST_SCORE) * oks
        targets = tf.scatter_nd(
            cells,
            tf.one_hot(own.classes, num_classes) * quality[:, None],
            tf.shape(outputs["scores"], tf.int64),
        )
        ignored = _ones(objects.present & ~objects.single)
        in_ignored = inside_boxes(centres, objects.boxes) * ignored[:, None]
        counted = tf.maximum(_ones(positive), 1 - tf.reduce_max(in_ignored, -1))
        focal = _cross_entropy(targets, outputs["logits"][..., :num_classes])
        focal *= tf.square(targets - outputs["scores"]) * counted[..., None]
        # The focal weighting ignores low scores, so an empty image's highest is penalised as well.
        best = tf.reduce_max(outputs["logits"][..., :num_classes], [1, 2])
        false_alarms = tf.nn.softplus(best) * _ones(~tf.reduce_any(objects.present, -1))

        per_cell = {
            "box": tf.reduce_sum(tf.abs(boxes - own.boxes), -1) / own.scales,
            "point": tf.reduce_sum(per_point * tf.math.log1p(errors), -1),
            "seen": tf.reduce_mean(_cross_entropy(labelled, logits[:, num_classes:]), -1),
        }
        return {
            "score": tf.reduce_sum(focal) / (primitives.batch_total(_ones(positive)) + 10),
            "false_alarm": tf.reduce_sum(false_alarms) / primitives.batch_total(tf.ones_like(best)),
            **{name: tf.reduce_sum(share * term) / total for name, term in per_cell.items()},
        }

    def _vote_terms(
        self, objects: Objects, probabilities: tf.Tensor, offsets: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        batch, height, width, count = sizes(probabilities)
        centres = cell_centres(height, width, self.vote_stride)
        probabilities = tf.reshape(probabilities, [batch, -1, count])
        offsets = tf.reshape(offsets, [batch, -1, 2, count])

        points = tf.transpose(objects.points, [0, 2, 1, 3])
        radii = VOTE_RADIUS * self.vote_stride * tf.transpose(_ones(objects.labelled), [0, 2, 1])
        owners, voting = nearest(centres, points, radii)
        voters = tf.where(voting)
        image, keypoint, cell = tf.unstack(voters, axis=1)
        owner = tf.cast(tf.gather_nd(owners, voters), tf.int64)
        targets = tf.gather_nd(points, tf.stack([image, keypoint, owner], -1))
        wanted = xy_to_cells(targets, self.vote_stride)
        wanted -= xy_to_cells(tf.gather(centres, cell), self.vote_stride)
        cast = tf.gather_nd(tf.transpose(offsets, [0, 3, 1, 2]), voters)

        voting = tf.transpose(_ones(voting), [0, 2, 1])
        # An unlabelled keypoint may lie anywhere in its object's box.
        unlabelled = _ones(objects.present[..., None] & ~objects.labelled)
        known = _ones(inside_boxes(centres, objects.boxes) @ unlabelled == 0)
        total = primitives.batch_total(voting) + 10
        likelihood = voting * probabilities + (1 - voting) * (1 - probabilities)
        cross_entropy = -tf.math.log(likelihood + 1e-7) * tf.maximum(voting, known)
        return {
            "voter": tf.reduce_sum(cross_entropy) / total,
            "vote": tf.reduce_sum(_length(cast - wanted)) / total,
        }


def _ones(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(condition, tf.float32)


def _length(vectors: tf.Tensor) -> tf.Tensor:
    """The Euclidean norm, with a finite gradient at zero."""
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), -1) + 1e-4)


def _cross_entropy(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.softplus(logits) - targets * logits
