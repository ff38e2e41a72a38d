"""Voting, as `tensorflow/votes.py` describes it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from keras_landmarks._backend.torch import primitives

# The table is read as blocks of DEPTH lines, whose width is a multiple of VECTOR_WIDTH. A block's
# column is searched only if its maximum, which vectorises at that width, reaches the threshold.
DEPTH = 32
VECTOR_WIDTH = 32
# The votes whose entries are held at once.
CHUNK = 2**17
# The float32 sum of this many votes in one cell is right to 0.07%.
SAFE_TO_SUM = 2**15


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
    index = _flat_index(table, row, column)
    return table.reshape(-1).index_select(0, index.reshape(-1)).view(index.shape)


def sum_over_votes(
    table: torch.Tensor, background: int, threshold: float, entries: Callable, shapes: Sequence
) -> list[torch.Tensor]:
    sums = [_zeros(shape, table.device) for shape in shapes]
    for turn, (voxel, landmark) in enumerate(_search(table, background, threshold)):
        found = entries(voxel, landmark, torch.ones_like(voxel, dtype=torch.bool))
        for total, (row, column, values) in zip(sums, found, strict=True):
            index = _flat_index(total, row, column)
            parts = zip(index.split(SAFE_TO_SUM, -1), values.split(SAFE_TO_SUM, -1), strict=True)
            for part, (cells, added) in enumerate(parts):
                _add(total.view(-1), cells.reshape(-1), added.reshape(-1), turn == part == 0)
    return sums


def checked_probabilities(values: torch.Tensor, valid: torch.Tensor, problem: str) -> torch.Tensor:
    return primitives.checked(values, valid, problem)


def _search(table: torch.Tensor, background: int, threshold: float) -> Iterator[tuple]:
    """The voxel and landmark of each vote, for a chunk of votes at a time."""
    voxels, channels = table.shape
    run = VECTOR_WIDTH // math.gcd(VECTOR_WIDTH, channels)
    blocks, width = voxels // (DEPTH * run), run * channels
    whole, tail = table.split([blocks * DEPTH * run, voxels % (DEPTH * run)])
    whole = whole.reshape(blocks, DEPTH, width)
    is_landmark = torch.arange(width, device=table.device) % channels >= background
    # Testing "not below" also keeps a column whose maximum is NaN.
    block, column = (~(whole.amax(1) < threshold) & is_landmark).nonzero(as_tuple=True)
    tail = torch.nn.functional.pad(tail, [0, 0, 0, DEPTH * run - len(tail)], value=-1.0)
    (last,) = is_landmark.nonzero(as_tuple=True)
    hits = [whole[block, :, column] >= threshold, tail.view(DEPTH, width).T[last] >= threshold]

    block, column = torch.cat([block, torch.full_like(last, blocks)]), torch.cat([column, last])
    first_voxel = (block * (DEPTH * run) + column // channels).int()
    landmark = (column % channels - background).int()
    for place in torch.cat(hits).view(-1).nonzero().view(-1).split(CHUNK):
        owner = place.div(DEPTH, rounding_mode="trunc")
        line = (place - owner * DEPTH).int()
        yield first_voxel.index_select(0, owner) + line * run, landmark.index_select(0, owner)


def _add(sums: torch.Tensor, index: torch.Tensor, values: torch.Tensor, is_empty: bool) -> None:
    """Sums the values by themselves first, because a large float32 drops small additions."""
    if is_empty:
        sums.scatter_add_(0, index, values)
    else:
        before = sums.index_select(0, index)
        sums.index_fill_(0, index, 0).scatter_add_(0, index, values)
        sums.scatter_(0, index, before + sums.index_select(0, index))


def _flat_index(table: torch.Tensor, row: torch.Tensor, column: torch.Tensor) -> torch.Tensor:
    return row.long() * table.shape[1] + column


def _zeros(shape: Sequence[int], device: torch.device) -> torch.Tensor:
    if device.type == "cpu":
        # NumPy takes pages that the system zeroes on first use. `torch.zeros` writes to them all.
        return torch.from_numpy(np.zeros(shape, "float32"))
    return torch.zeros(shape, dtype=torch.float32, device=device)
