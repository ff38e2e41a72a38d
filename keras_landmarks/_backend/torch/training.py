"""The steps of `fit` and `evaluate`, as `tensorflow/training.py` describes them."""

from collections.abc import Sequence
from typing import Any

import torch

#: Keras never chooses `torch.compile` by itself.
COMPILES_BY_DEFAULT = False


class Steps:
    def train_step(self: Any, data: Any) -> dict[str, torch.Tensor]:
        scaled = self.optimizer.scale_loss(self.tracked_loss(data, training=True))
        if weights := self.trainable_weights:
            gradients = torch.autograd.grad(scaled, [x.value for x in weights], allow_unused=True)
            if self.ddp_model is not None:
                gradients = _mean_over_processes(gradients, self.ddp_model.process_group)
            with torch.no_grad():
                self.optimizer.apply(gradients, weights)
        # With several processes, this is the mean over all of them.
        return {"loss": self.get_metrics_result()["loss"]}

    def test_step(self: Any, data: Any) -> dict[str, torch.Tensor]:
        self.tracked_loss(data, training=False)
        self.validate(data)
        return self.get_metrics_result()


def _mean_over_processes(gradients: Sequence[torch.Tensor | None], group: Any) -> Any:
    """`DistributedDataParallel` averages gradients only after a call of the whole model."""
    present = [gradient for gradient in gradients if gradient is not None]
    joined = torch.cat([gradient.reshape(-1) for gradient in present])
    torch.distributed.all_reduce(joined, group=group)
    parts = iter((joined / group.size()).split([gradient.numel() for gradient in present]))
    return [None if x is None else next(parts).reshape(x.shape).to(x.dtype) for x in gradients]
