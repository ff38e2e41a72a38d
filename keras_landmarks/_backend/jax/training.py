"""The steps of `fit` and `evaluate`, as `tensorflow/training.py` describes them."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import jax
import keras

from keras_landmarks._internals import loss_tracker

COMPILES_BY_DEFAULT = True

#: The values of the trainable variables, the others, the optimiser's in training, and the metrics'.
State = Sequence[Sequence[jax.Array]]


class Steps:
    def train_step(self: Any, state: State, data: Any) -> tuple[dict[str, jax.Array], State]:
        trainable, _, optimizer, _ = state
        fixed, metrics = self.non_trainable_variables, self.metrics_variables
        groups = (self.trainable_variables, fixed, self.optimizer.variables, metrics)

        def scaled_loss(trainable: Sequence[jax.Array]) -> tuple[jax.Array, Any]:
            with _scope(groups, (trainable, *state[1:])):
                scaled = self.optimizer.scale_loss(self.tracked_loss(data, training=True))
                return scaled, (loss_tracker(self).result(), _values(fixed), _values(metrics))

        gradients, (loss, new_fixed, new_metrics) = jax.grad(scaled_loss, has_aux=True)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return {"loss": loss}, (trainable, new_fixed, optimizer, new_metrics)

    def test_step(self: Any, state: State, data: Any) -> tuple[dict[str, jax.Array], State]:
        groups = (self.trainable_variables, self.non_trainable_variables, self.metrics_variables)
        with _scope(groups, state):
            self.tracked_loss(data, training=False)
            self.validate(data)
            return self.get_metrics_result(), tuple(map(_values, groups))


def _scope(groups: Sequence[Sequence[keras.Variable]], state: State) -> keras.StatelessScope:
    mapping = list(zip(chain(*groups), chain(*state), strict=True))
    return keras.StatelessScope(mapping, collect_losses=True)


def _values(variables: Sequence[keras.Variable]) -> list[jax.Array]:
    """In a stateless scope, these include what was assigned there."""
    return [variable.value for variable in variables]
