"""The optimisers that a recipe can name."""

from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._ops.replicas import replica_count
from keras_landmarks._tasks.recipe import TrainingSettings

MIN_MATRIX_SIDE = 8
# Coefficients of the quintic iteration that pushes every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# The size of a typical Adam step, so that one learning rate serves both rules.
STEP_RMS = 0.3


class WholeBatchAdamW(keras.optimizers.AdamW):
    """Adds up the replicas' gradients and then clips them. Keras clips each replica's own."""

    def _clip_gradients(self, grads: list[tf.Tensor]) -> list[tf.Tensor]:
        if replica_count() > 1:
            grads = tf.distribute.get_replica_context().all_reduce("SUM", list(grads))
        return super()._clip_gradients(grads)

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars

    def slots(self) -> dict[str, list[keras.Variable]]:
        """What it remembers of each trainable variable."""
        return {"momentum": self._momentums, "velocity": self._velocities}


class ConvolutionMuon(WholeBatchAdamW):
    """Muon's orthogonalised momentum for kernels of any rank, and AdamW for everything else.

    Keras's own Muon leaves convolution kernels to AdamW. Kernels with "head" in their path stay
    with AdamW here too: their outputs have scales of their own.
    """

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        shape, path = variable.shape, self._trainable_variables[index].path
        if len(shape) < 2 or shape[-1] < MIN_MATRIX_SIDE or "head" in path:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[index]
        self.assign(momentum, self.beta_1 * momentum + gradient)
        step = _orthogonalised(tf.reshape(gradient + self.beta_1 * momentum, [-1, shape[-1]]))
        scale = learning_rate * STEP_RMS * max(step.shape) ** 0.5
        self.assign_sub(variable, scale * tf.reshape(step, shape))


def _orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    if matrix.shape[0] < matrix.shape[1]:
        return tf.transpose(_orthogonalised(tf.transpose(matrix)))
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix /= tf.norm(matrix) + 1e-12
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = linear * matrix + matrix @ (cubic * gram + quintic * gram @ gram)
    return matrix


def make_optimizer(training: TrainingSettings) -> WholeBatchAdamW:
    rule = {"muon": ConvolutionMuon, "adamw": WholeBatchAdamW}[training.optimizer]
    optimizer = rule(
        training.learning_rate,
        weight_decay=training.weight_decay,
        beta_2=0.99,
        global_clipnorm=10.0,
    )
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
