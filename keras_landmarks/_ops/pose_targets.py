"""The training targets of each cell, from the labelled objects of its image."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._geometry.letterbox import to_canvas
from keras_landmarks._ops.tensors import is_finite, sizes

FAR = 1e12


class Objects(NamedTuple):
    """The labels of a batch. All values are finite, and each image has at least one row."""

    boxes: Tensor  # (B, M, 4)
    points: Tensor  # (B, M, K, 2)
    labelled: Tensor  # (B, M, K)
    visible: Tensor  # (B, M, K), labelled and not hidden
    classes: Tensor  # (B, M)
    scales: Tensor  # (B, M), the square root of the area
    present: Tensor  # (B, M), False for padding
    single: Tensor  # (B, M), False for crowds and for objects without a labelled keypoint


def labels_on_canvas(
    labels: Mapping[str, Tensor], scale: Tensor, offset: Tensor
) -> dict[str, Tensor]:
    """Maps labels onto a letterbox canvas, by its (B, 2) `scale` and `offset`."""
    boxes, keypoints = _boxes_and_keypoints(labels)
    scale, offset = scale[:, None], offset[:, None]
    points = to_canvas(keypoints[..., :2], scale[:, None], offset[:, None])
    moved = {
        **labels,
        "boxes": to_canvas(boxes, ops.tile(scale, [1, 1, 2]), ops.tile(offset, [1, 1, 2])),
        "keypoints": ops.concatenate([points, keypoints[..., 2:]], -1),
    }
    if "areas" in labels:
        moved["areas"] = ops.cast(labels["areas"], "float32") * ops.prod(scale, -1)
    return moved


def read_objects(labels: Mapping[str, Tensor], num_keypoints: int) -> Objects:
    boxes, keypoints = _boxes_and_keypoints(labels)
    if keypoints.shape[2] not in (None, num_keypoints):
        raise ValueError(
            f"Expected labels with {num_keypoints} keypoints. Received: {tuple(keypoints.shape)}"
        )
    zeros = ops.zeros_like(boxes[..., 0])
    classes, crowd, areas = (
        ops.cast(labels.get(key, zeros), "float32") for key in ("classes", "crowd", "areas")
    )
    hidden = ops.cast(labels.get("hidden", ops.zeros_like(keypoints[..., 0])), "float32")
    boxes, keypoints, classes, crowd, areas, hidden = (
        ops.pad(x, [[0, 0], [0, 1]] + [[0, 0]] * (len(x.shape) - 2))
        for x in (boxes, keypoints, classes, crowd, areas, hidden)
    )
    extents = boxes[..., 2:] - boxes[..., :2]
    present = (classes >= 0) & (ops.sum(extents, -1) > 0)
    present = present & ops.all(is_finite(boxes), -1)
    labelled = ops.all(is_finite(keypoints), -1) & present[..., None]
    labelled = labelled & ops.all(keypoints[..., 2:] > 0, -1) & (crowd == 0)[..., None]
    areas = ops.where(areas > 0, areas, ops.prod(ops.maximum(extents, 1.0), -1))
    return Objects(
        boxes=ops.where(present[..., None], boxes, 0.0),
        points=ops.where(labelled[..., None], keypoints[..., :2], 0.0),
        labelled=labelled,
        visible=labelled & (hidden == 0),
        classes=ops.cast(ops.where(present, classes, 0.0), "int32"),
        scales=ops.sqrt(ops.where(present, areas, 1.0)),
        present=present,
        single=ops.any(labelled, -1),
    )


def nearest(centres: Tensor, points: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """For each of (N, 2) cells, the index (..., N) of the nearest of (..., M, 2) points, in units
    of that point's radius, and whether the cell is within it. A radius of 0 is never near."""
    across = centres[:, 0, None] - points[..., None, :, 0]
    down = centres[:, 1, None] - points[..., None, :, 1]
    weights = -ops.where(radii > 0, 1 / ops.square(radii), FAR)[..., None, :]
    nearness = (ops.square(across) + ops.square(down) + 1e-6) * weights
    return primitives.argmax(nearness, -1), ops.max(nearness, -1) >= -1


def of_owners(values: Tensor, owners: Tensor) -> Tensor:
    """Looks up each cell's row: (B, M, ...) and indices (B, N) -> (B, N, ...)."""
    batch, rows, *rest = sizes(values)
    starts = ops.expand_dims(ops.arange(batch, dtype="int32") * rows, 1)
    return primitives.gather(ops.reshape(values, [batch * rows, *rest]), owners + starts)


def inside_boxes(centres: Tensor, boxes: Tensor) -> Tensor:
    """(N, 2) and (B, M, 4) -> (B, N, M) as 0 or 1."""
    x, y = centres[:, 0, None], centres[:, 1, None]
    left, top, right, bottom = ops.unstack(boxes[:, None], 4, axis=-1)
    return ops.cast((x > left) & (x < right) & (y > top) & (y < bottom), "float32")


def _boxes_and_keypoints(labels: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    if not {"boxes", "keypoints"} <= labels.keys():
        raise ValueError(f'Labels need "boxes" and "keypoints". Received: {sorted(labels)}')
    boxes, keypoints = (ops.cast(labels[key], "float32") for key in ("boxes", "keypoints"))
    if len(boxes.shape) != 3 or len(keypoints.shape) != 4 or keypoints.shape[3] not in (2, 3):
        raise ValueError(
            "Expected boxes (B, M, 4) and keypoints (B, M, K, 2 or 3). "
            f"Received shapes: {tuple(boxes.shape)} and {tuple(keypoints.shape)}"
        )
    return boxes, keypoints
