"""The steps of `fit` and `evaluate`, for a model that computes its loss without being called.

Such a model has two methods, and both may assign to variables on every backend:
`tracked_loss(data, training)` returns the loss of a batch and adds it to the logged loss, and
`validate(data)` updates the other metrics.
"""

from typing import Any

import tensorflow as tf

from keras_landmarks._internals import loss_tracker

#: Whether `jit_compile="auto"` may compile. XLA makes 3D networks many times slower on a CPU.
COMPILES_BY_DEFAULT = False


class Steps:
    """A mixin that goes before `keras.Model`. A training step logs only the loss."""

    def train_step(self: Any, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            scaled = self.optimizer.scale_loss(self.tracked_loss(data, training=True))
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return _reducible({"loss": loss_tracker(self).result()})

    def test_step(self: Any, data: Any) -> dict[str, tf.Tensor]:
        self.tracked_loss(data, training=False)
        self.validate(data)
        return _reducible(self.get_metrics_result())


def _reducible(logs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """With several workers, Keras averages a step's logs along axis 0, which scalars lack."""
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) and (
        strategy.cluster_resolver.cluster_spec().jobs
    ):
        return {name: tf.expand_dims(value, 0) for name, value in logs.items()}
    return logs
