"""The base class of the models whose call returns decoded results."""

from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._backend import primitives
from keras_landmarks._internals import clear_losses, without_trial_batch
from keras_landmarks.models._config import saved_arguments


@without_trial_batch
class TaskModel(keras.Model):
    """A functional model, `decoder(network(images))`, whose training steps skip the decoder.

    A subclass builds its graph and passes `inputs` and `outputs` to this constructor. It implements
    `network_loss`, and a `get_config` that returns its own constructor's arguments.
    """

    def network_loss(self, inputs: Any, labels: dict[str, tf.Tensor], training: bool) -> tf.Tensor:
        """The mean loss of one batch, from the undecoded network.

        Under `tf.distribute` it returns this replica's part of that mean, as Keras's losses do.
        """
        raise NotImplementedError

    def validate(self, inputs: Any, labels: dict[str, tf.Tensor]) -> None:
        """Updates the metrics that need decoded results. It runs in validation only."""

    def _loss_metric(self) -> keras.Metric:
        return next(metric for metric in self.metrics if metric.name == "loss")

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        # XLA cannot compile the decoders' data-dependent shapes, and slows 3D networks on CPU.
        super().compile(optimizer=optimizer, **{**kwargs, "jit_compile": False})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves a reloaded model uncompiled if its class has a `compile` of its own.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss = self._tracked_loss(inputs, labels, training=True)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return _reducible({"loss": self._loss_metric().result()})

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(data)
        self._tracked_loss(inputs, labels, training=False)
        self.validate(inputs, labels)
        return _reducible(self.get_metrics_result())

    def get_metrics_result(self) -> dict[str, tf.Tensor]:
        # `fit` asks after every epoch, but compiled metrics exist only once validation has run.
        if not all(getattr(metric, "built", True) for metric in self.metrics):
            return {"loss": self._loss_metric().result()}
        return super().get_metrics_result()

    def _tracked_loss(self, inputs: Any, labels: Any, training: bool) -> tf.Tensor:
        if not isinstance(labels, dict):
            raise ValueError(
                "A batch is (inputs, labels), with labels in a dictionary keyed like the "
                f"outputs. Received labels of type {type(labels).__name__}"
            )
        clear_losses(self)
        loss = self.network_loss(inputs, labels, training)
        loss += (
            sum(tf.cast(penalty, loss.dtype) for penalty in self.losses)
            / primitives.replica_count()
        )
        examples = tf.shape(tf.nest.flatten(inputs)[0])[0]
        self._loss_metric().update_state(loss * primitives.replica_count(), sample_weight=examples)
        return loss

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TaskModel":
        return cls(**saved_arguments(config))


def _reducible(logs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """With several workers, Keras averages a step's logs along axis 0, which scalars lack."""
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy) and (
        strategy.cluster_resolver.cluster_spec().jobs
    ):
        return {name: tf.expand_dims(value, 0) for name, value in logs.items()}
    return logs
