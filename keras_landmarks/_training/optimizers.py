"""The optimisers that a recipe can name."""

from typing import Any

import tensorflow as tf

from keras_landmarks._internals import WholeBatchAdamW
from keras_landmarks._tasks.recipe import TrainingSettings

MIN_MATRIX_SIDE = 8
# Coefficients of the quintic iteration that pushes every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# The size of a typical Adam step, so that one learning rate serves both rules.
STEP_RMS = 0.3


class ConvolutionMuon(WholeBatchAdamW):
    """Muon's orthogonalised momentum for kernels of any rank, and AdamW for everything else.

    Keras's own Muon leaves convolution kernels to AdamW. Kernels with "head" in their path stay
    with AdamW here too: their outputs have scales of their own.
    """

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        shape, (path, momentum) = variable.shape, self.path_and_momentum(variable)
        if len(shape) < 2 or shape[-1] < MIN_MATRIX_SIDE or "head" in path:
            super().update_step(gradient, variable, learning_rate)
            return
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
