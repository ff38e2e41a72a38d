"""NMS, as `tensorflow/nms.py` describes it: one greedy loop for the whole batch.

Most of the time goes into launching small ops. On a CPU, and if no gradient is wanted, the same
code therefore runs on NumPy views of the tensors, whose ops start several times as fast.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch

from keras_landmarks._backend import Tensor
from keras_landmarks._backend.nms_problem import SUPPRESSED, Job, Named, Problem, Rivalry
from keras_landmarks._backend.torch import primitives

#: An accelerator is asked only after so many iterations whether any candidate is left, because
#: the host has to wait for the answer.
ITERATIONS_PER_CHECK = 8
#: For one image with up to so many candidates, the IoU of all pairs takes less time than the loop.
FEW_CANDIDATES = 384

gather = primitives.gather


# Shapes depend on the data, so `torch.compile` compiles what comes before and after this.
@torch.compiler.disable
def suppress(job: Job, inputs: Sequence[torch.Tensor], thresholds: Named) -> Named:
    device = inputs[0].device
    if not all(_numpy_will_do(x) for x in inputs):
        with keras.device(str(device)), device:
            thresholds = {name: x.to(device) for name, x in thresholds.items()}
            return _detect(job(inputs, thresholds), torch, _iterations_per_check(device))
    arrays = [x.detach().numpy() for x in inputs]
    problem = job(arrays, {name: x.numpy(force=True) for name, x in thresholds.items()})
    with np.errstate(all="ignore"):
        return {name: torch.from_numpy(x) for name, x in _detect(problem, np, 1).items()}


def can_skip_keras(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def call_directly(layer: keras.Layer, *inputs: torch.Tensor) -> Named:
    # This runs the module's hooks.
    return torch.nn.Module.__call__(layer, *inputs)


def split(values: torch.Tensor, sizes: Sequence[int], axis: int = 0) -> Sequence[torch.Tensor]:
    return values.split(list(sizes), axis)


def _numpy_will_do(tensor: torch.Tensor) -> bool:
    needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
    return tensor.is_cpu and tensor.numel() > 0 and not needs_gradient


def _iterations_per_check(device: torch.device) -> int:
    return 1 if device.type == "cpu" else ITERATIONS_PER_CHECK


def _detect(problem: Problem, library: Any, per_check: int) -> Named:
    """`library` is `torch` or `numpy`, which spell everything used here alike."""
    shortlist = problem.shortlist(*_pack(problem.above_threshold(), library))
    is_few = (
        library is np and len(shortlist.scores) == 1 and shortlist.scores.size <= FEW_CANDIDATES
    )
    if is_few and problem.plain_iou_threshold(shortlist) is not None:
        selected = _select_by_pairs(shortlist.scores[0], problem.rivalry(shortlist), problem.limit)
    else:
        with torch.no_grad():
            rivalry = problem.rivalry(shortlist)
            selected = _select(shortlist.scores, rivalry, problem.limit, library, per_check)

    def pad(rows: Tensor) -> Tensor:
        padded = library.zeros((len(rows), problem.limit, *rows.shape[2:]), dtype=rows.dtype)
        padded[:, : rows.shape[1]] = rows
        return padded

    return problem.detections(problem.columns(shortlist, selected), selected > 0, pad)


def _pack(mask: Tensor, library: Any) -> tuple[Tensor, Tensor]:
    """(B, N) -> the flat indices (B, M) of its true entries, and which of those are not padding."""
    batch, anchors = mask.shape
    (found,) = library.where(mask.reshape(-1))
    padded = library.concatenate([library.zeros(1, dtype=found.dtype), found])
    if batch == 1:
        return padded[None], library.arange(len(padded))[None] > 0
    bounds = library.searchsorted(found, library.arange(batch + 1) * anchors)[:, None]
    counts = bounds[1:] - bounds[:-1]
    columns = library.arange(int(counts.max()) + 1 if batch else 1)
    indices = padded[bounds[:-1] + library.minimum(columns, counts)]
    return indices, (columns > 0) & (columns <= counts)


def _select(scores: Tensor, rivalry: Rivalry, limit: int, library: Any, per_check: int) -> Tensor:
    """The selected columns as (B, iterations), best first, and 0 once an image has none left."""
    batch, width = scores.shape
    scores = scores * 1  # A copy, in both libraries.
    columns, starts = library.arange(width), library.arange(batch)[:, None] * width
    # Columns keep the candidates' order, so a tie goes to the lower index.
    selected = [scores.argmax(1)[:, None]]
    while len(selected) < limit:
        best = selected[-1]
        chosen = rivalry.look_up(best + starts)
        scores[rivalry.suppressed_by(chosen)[0] | (columns == best)] = SUPPRESSED
        best = scores.argmax(1)[:, None]
        if len(selected) % per_check == 0 and not best.any():
            break
        selected.append(best)
    return library.concatenate(selected, 1)


def _select_by_pairs(scores: np.ndarray, rivalry: Rivalry, limit: int) -> np.ndarray:
    """`_select` for one image, from the mask of which candidate suppresses which."""
    suppresses = rivalry.suppressed_by(rivalry.look_up(np.arange(len(scores))[:, None]))[0]
    removed, selected = scores == SUPPRESSED, []
    for column in np.argsort(-scores, kind="stable").tolist():
        if not removed[column]:
            selected.append(column)
            removed |= suppresses[column]
    return np.array([selected[:limit] or [0]])
