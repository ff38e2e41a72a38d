"""Small operations, as `tensorflow/primitives.py` describes them."""

from collections.abc import Callable, Sequence

import torch
from keras import ops


def gather(values: torch.Tensor, indices: torch.Tensor, axis: int = 0) -> torch.Tensor:
    values, indices = ops.convert_to_tensor(values), ops.convert_to_tensor(indices)
    axis %= values.ndim
    shape = (*values.shape[:axis], *indices.shape, *values.shape[axis + 1 :])
    return values.index_select(axis, indices.reshape(-1)).reshape(shape)


def gather_nd(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return ops.convert_to_tensor(values)[ops.convert_to_tensor(indices).unbind(-1)]


def argmax(values: torch.Tensor, axis: int) -> torch.Tensor:
    return values.argmax(axis).int()


def candidates(mask: torch.Tensor) -> torch.Tensor:
    everything = torch.arange(len(mask), dtype=torch.int32, device=mask.device)
    return everything if mask.is_meta else everything[mask | (everything == 0)]


def checked(tensor: torch.Tensor, condition: torch.Tensor, problem: str) -> torch.Tensor:
    condition = torch.as_tensor(condition)
    # Keras finds shapes by running a layer on "meta" tensors, which have no values.
    if not condition.is_meta and not condition.all():
        raise ValueError(problem)
    return tensor


def map_rows(
    row: Callable[[torch.Tensor], torch.Tensor], count: int, shape: Sequence
) -> torch.Tensor:
    rows = [row(index).reshape(*shape) for index in ops.arange(count, dtype="int32")]
    return torch.stack(rows) if rows else ops.zeros((0, *shape), "float32")


def replica_count() -> int:
    """`DistributedDataParallel` averages the gradients of whole, separate batches."""
    return 1


def batch_total(values: torch.Tensor) -> torch.Tensor:
    return values.detach().sum()
