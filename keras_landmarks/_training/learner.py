"""Takes optimiser steps on a plan's model, with the same results on one device as on many."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks._internals import all_layers, child_layers, own_variables
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks._training.optimizers import make_optimizer


class Learner:
    """Several replicas train a copy of the model, so validating and saving never involve them."""

    def __init__(self, plan: TrainingPlan, strategy: tf.distribute.Strategy) -> None:
        self.original, self.strategy = plan.model, strategy
        self.replicas = strategy.num_replicas_in_sync
        with strategy.scope():
            self.model = plan.model if self.replicas == 1 else _replicated(plan)
            self.optimizer = make_optimizer(plan.recipe.training)
            self.model.compile(optimizer=self.optimizer, loss=plan.loss, jit_compile=False)
            self.optimizer.build(self.model.trainable_variables)
        self._step = tf.function(self._step_on_all, reduce_retracing=True, autograph=False)

    def step(self, batch: Any, learning_rate: float) -> float:
        """Trains on one batch, which is divided among the replicas, and returns the loss."""
        self.optimizer.learning_rate = learning_rate
        if self.replicas > 1:
            batch = tf.nest.map_structure(self._split_among_replicas, batch)
        return float(self._step(batch))

    def update_original(self) -> None:
        if self.model is not self.original:
            self.original.set_weights(self.model.get_weights())

    def variables(self) -> dict[str, keras.Variable]:
        """Returns the variables that a checkpoint stores, under the same keys in every process."""
        found: dict[int, tuple[str, keras.Variable]] = {}
        for key, variable in _walk(self.model, ""):
            found.setdefault(id(variable), (key, variable))
        variables = {f"model/{key}": variable for key, variable in found.values()}
        variables["optimizer/iterations"] = self.optimizer.iterations
        for slot, values in self.optimizer.slots().items():
            for weight, value in zip(self.model.trainable_variables, values, strict=True):
                variables[f"optimizer/{slot}/{found[id(weight)][0]}"] = value
        return variables

    def _split_among_replicas(self, tensor: tf.Tensor) -> tf.distribute.DistributedValues:
        shares = tf.split(tensor, self.replicas)
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group]
        )

    def _step_on_all(self, batch: Any) -> tf.Tensor:
        def step_on_one(share: Any) -> tf.Tensor:
            self.model.reset_metrics()  # Otherwise the loss would be a running mean.
            return tf.reshape(self.model.train_step(share)["loss"], [])

        step = tf.autograph.experimental.do_not_convert(step_on_one)
        return self.strategy.reduce("MEAN", self.strategy.run(step, (batch,)), axis=None)


def _replicated(plan: TrainingPlan) -> keras.Model:
    model = plan.rebuild()
    model.set_weights(plan.model.get_weights())
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = True
    return model


def _walk(layer: keras.Layer, path: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yields variables by keys like "Functional.0/Conv2D.1/kernel.0", innermost layers first.

    Layers are numbered by class, as in a `.keras` file. Keras's names depend on earlier models.
    """
    counts: Counter[str] = Counter()

    def numbered(name: str) -> str:
        counts[name] += 1
        return f"{path}{name}.{counts[name] - 1}"

    for inner in child_layers(layer):
        yield from _walk(inner, numbered(type(inner).__name__) + "/")
    yield from ((numbered(variable.name), variable) for variable in own_variables(layer))
