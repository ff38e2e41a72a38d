"""Voting, as `tensorflow/votes.py` describes it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from keras_landmarks._backend.torch import primitives

# A row is searched only if its maximum reaches the threshold.
ROW_DEPTH = 16
RUN = 16
# Few enough that their float32 sum in one cell is right to 0.08%.
CHUNK = 2**15


def as_one_step(function: Callable) -> Callable:
    """`torch.compile` would compile again for each number of votes."""
    return torch.compiler.disable(function)


def needs_fixed_sizes() -> bool:
    return False


def with_gradient(forward: Callable, backward: Callable) -> Callable:
    return lambda *inputs: _WithGradient.apply(forward, backward, *inputs)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Callable, backward: Callable, *inputs: Any) -> torch.Tensor:
        output = forward(*inputs)
        context.gradients = backward
        context.save_for_backward(*inputs, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: torch.Tensor) -> tuple:
        *inputs, output = context.saved_tensors
        return None, None, *context.gradients(inputs, output, upstream.contiguous())


def pull_back(
    function: Callable, inputs: Sequence[torch.Tensor], upstream: torch.Tensor
) -> Sequence:
    with torch.enable_grad():
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        row, column, values = function(*inputs)
    pulls = look_up(upstream, row, column)
    return torch.autograd.grad(values, inputs, pulls, materialize_grads=True)


def look_up(table: torch.Tensor, row: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
    return table.take(_flat_index(table, row, column))


def sum_over_votes(
    table: torch.Tensor, background: int, threshold: float, entries: Callable, shapes: Sequence
) -> list[torch.Tensor]:
    channels = table.shape[1]
    sums = [_zeros(shape, table.device) for shape in shapes]
    for places in _places(table, background, threshold).split(CHUNK):
        voxel = places // channels
        landmark = (places - voxel * channels).int() - background
        found = entries(voxel.int(), landmark, torch.ones_like(places, dtype=torch.bool))
        for total, (row, column, values) in zip(sums, found, strict=True):
            cells, index = total.view(-1), _flat_index(total, row, column).view(-1)
            # The chunk is summed by itself first, because a large float32 drops small additions.
            before = cells.take(index)
            cells.index_fill_(0, index, 0).scatter_add_(0, index, values.reshape(-1))
            cells.scatter_(0, index, before + cells.take(index))
    return sums


def checked_probabilities(values: torch.Tensor, valid: torch.Tensor, problem: str) -> torch.Tensor:
    return primitives.checked(values, valid, problem)


def _places(table: torch.Tensor, background: int, threshold: float) -> torch.Tensor:
    """The flat index of each vote."""
    voxels, channels = table.shape
    rows = voxels // (ROW_DEPTH * RUN)
    is_landmark = torch.arange(channels, device=table.device) >= background
    whole, tail = table.split([rows * ROW_DEPTH * RUN, voxels % (ROW_DEPTH * RUN)])
    whole = whole.reshape(rows, ROW_DEPTH, RUN * channels)
    mask = is_landmark.repeat(RUN)
    # Testing "not below" also keeps a row whose maximum is NaN.
    (busy,) = (~(whole.amax(1) < threshold) & mask).any(1).nonzero(as_tuple=True)
    (found,) = ((whole.index_select(0, busy) >= threshold) & mask).view(-1).nonzero(as_tuple=True)
    length = ROW_DEPTH * RUN * channels
    moves = (busy - torch.arange(len(busy), device=busy.device)) * length
    found += moves.take(found // length)
    (last,) = ((tail >= threshold) & is_landmark).reshape(-1).nonzero(as_tuple=True)
    return torch.cat([found, last + whole.numel()])


def _flat_index(table: torch.Tensor, row: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
    return row.long() * table.shape[1] + column


def _zeros(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        # NumPy takes pages that the system zeroes on first use. `torch.zeros` writes to them all.
        return torch.from_numpy(np.zeros(shape, "float32"))
    return torch.zeros(shape, dtype=torch.float32, device=device)
