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

#: An accelerator is asked only after so many iterations whether any candidate is left, because
#: the host has to wait for the answer.
ITERATIONS_PER_CHECK = 8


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
    """Never, because Keras's `__call__` is also what runs a module's hooks."""
    return False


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
    bounds = library.searchsorted(found, library.arange(batch + 1) * anchors)[:, None]
    counts = bounds[1:] - bounds[:-1]
    columns = library.arange(int(counts.max()) + 1 if batch else 1)
    found = library.concatenate([library.zeros(1, dtype=found.dtype), found])
    indices = found[bounds[:-1] + library.minimum(columns, counts)]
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
