"""The base class of the models whose call returns decoded results."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, primitives, training
from keras_landmarks._internals import (
    build_compiled_metrics,
    clear_losses,
    input_structure,
    loss_tracker,
    without_trial_batch,
)
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.metrics import MeanDistance
from keras_landmarks.models._config import ClonesAsItself, saved_arguments
from keras_landmarks.models._labels import dense_labels, example_weights, stack_lists

METRIC_ARGUMENTS = ("metrics", "weighted_metrics")


def _with_host_labels(name: str) -> Callable[..., Any]:
    """Keras's method, with labels from arrays and generators passed through `host_labels`."""
    method = getattr(keras.Model, name)

    @functools.wraps(method)
    def call(self: "TaskModel", *args: Any, **kwargs: Any) -> Any:
        def prepared(batch: Any) -> Any:
            if inspect.isgenerator(batch):
                return (prepared(each) for each in batch)
            if isinstance(batch, tuple | list) and len(batch) > 1:
                return (batch[0], self.host_labels(batch[1]), *batch[2:])
            return batch

        bound = inspect.signature(method).bind(self, *args, **kwargs)
        given = bound.arguments
        if "y" in given:
            given["y"] = self.host_labels(given["y"])
        if inspect.isgenerator(given.get("x")):
            given["x"] = prepared(given["x"])
        if "validation_data" in given:
            given["validation_data"] = prepared(given["validation_data"])
        return getattr(super(TaskModel, self), name)(*bound.args[1:], **bound.kwargs)

    return call


@without_trial_batch
class TaskModel(ClonesAsItself, training.Steps, keras.Model):
    """A functional model, `decoder(network(images))`, whose training steps skip the decoder.

    A subclass builds its graph and passes `inputs` and `outputs` to this constructor. It implements
    `network_loss`, and a `get_config` that returns its own constructor's arguments. If one of its
    layers has `supports_jit = False`, it runs uncompiled on JAX.
    """

    #: The points that a plain list of metrics measures. `MeanDistance` does by default.
    measured_output: str | None = None
    #: Whether the labels' second axis lists objects, so that ragged labels can be padded.
    labels_list_objects = False

    def network_loss(
        self,
        inputs: Any,
        labels: dict[str, Tensor],
        training: bool,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """The mean loss of one batch, from the undecoded network. `sample_weight` is (B,).

        Under `tf.distribute` it returns this replica's part of that mean, as Keras's losses do.
        """
        raise NotImplementedError

    def labels_loss(
        self, key: str, default: Any, labels: Tensor, votes: Any, sample_weight: Tensor | None
    ) -> Tensor:
        """Applies the loss that `compile` was given, alone or under `key`, or else `default`."""
        loss = getattr(self, "loss", None) or default
        loss = loss[key] if isinstance(loss, Mapping) else loss
        if sample_weight is None:
            return loss(labels, votes)
        return loss(labels, votes, sample_weight=sample_weight)

    def true_outputs(self, inputs: Any, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        """What metrics compare the outputs with, under the outputs' keys."""
        return labels

    def host_labels(self, labels: Any) -> Any:
        """Prepares the labels that `fit` or `evaluate` is given, before Keras batches them."""
        return stack_lists(labels, pad=self.labels_list_objects)

    fit = _with_host_labels("fit")
    evaluate = _with_host_labels("evaluate")
    train_on_batch = _with_host_labels("train_on_batch")
    test_on_batch = _with_host_labels("test_on_batch")

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        # A model that was never compiled chooses for itself how `predict` runs.
        if not training.COMPILES_BY_DEFAULT and not self.compiled:
            self.jit_compile = False

    def compile(self, optimizer: Any = "adam", **kwargs: Any) -> None:
        self._asked_to_jit = kwargs.get("jit_compile", "auto")
        if self._asked_to_jit == "auto" and not training.COMPILES_BY_DEFAULT:
            kwargs["jit_compile"] = False
        metrics = {name: kwargs[name] for name in METRIC_ARGUMENTS if kwargs.get(name)}
        if not metrics and self.measured_output:
            metrics = {"weighted_metrics": [MeanDistance()]}
        self._metrics_are_keyed = any(isinstance(x, Mapping) for x in metrics.values())
        keyed = {name: self._by_output(given) for name, given in metrics.items()}
        self._keys_with_metrics = tuple({key: None for x in keyed.values() for key in x})
        super().compile(optimizer, **kwargs | (keyed if self._metrics_are_keyed else metrics))
        # JAX needs every variable before the first step, and only validation updates these.
        build_compiled_metrics(self, self._for_metrics(self.output) if metrics else None)

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        # Keras stores what "auto" became on this backend, and the optimiser without loss scaling.
        optimizer = keras.saving.serialize_keras_object(self.optimizer)
        own = {"jit_compile": self._asked_to_jit, "optimizer": optimizer}
        return super().get_compile_config() | own

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras leaves a reloaded model uncompiled if its class has a `compile` of its own.
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def tracked_loss(self, data: Any, training: bool) -> Tensor:
        """The loss of a batch, with the layers' penalties. It is added to the logged loss too."""
        inputs, labels, weights = self._unpack(data)
        replicas = primitives.replica_count()
        clear_losses(self)
        loss = self.network_loss(inputs, labels, training, weights)
        for penalty in self.losses:
            loss = loss + ops.sum(ops.cast(penalty, "float32")) / replicas
        if weights is None:
            examples = sizes(keras.tree.flatten(inputs)[0])[0]
        else:
            # The losses leave out examples of weight 0, so the mean over batches does as well.
            examples = primitives.batch_total(ops.cast(weights != 0, "float32"))
        loss_tracker(self).update_state(ops.stop_gradient(loss) * replicas, sample_weight=examples)
        return loss

    def validate(self, data: Any) -> None:
        """Updates the metrics, which need decoded results. It runs in validation only."""
        if not self._keys_with_metrics:
            return
        inputs, labels, weights = self._unpack(data)
        true = self.true_outputs(inputs, labels)
        if missing := [key for key in self._keys_with_metrics if key not in true]:
            raise ValueError(f"The metrics need the labels {missing}. Received: {sorted(labels)}")
        found = self(inputs if isinstance(input_structure(self), Mapping) else images_of(inputs))
        # Keras wants a label for every output, also for those that nothing measures.
        true = {key: true.get(key, output) for key, output in found.items()}
        self.compute_metrics(inputs, self._for_metrics(true), self._for_metrics(found), weights)

    def _unpack(self, data: Any) -> tuple[Any, dict[str, Tensor], Tensor | None]:
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        return inputs, dense_labels(labels, pad=self.labels_list_objects), example_weights(weights)

    def _by_output(self, metrics: Any) -> dict[Any, Any]:
        keyed = dict(metrics) if isinstance(metrics, Mapping) else {self.measured_output: metrics}
        if not keyed.keys() <= self.output.keys():
            raise ValueError(
                f"Give the metrics in a dictionary with keys among {sorted(self.output)}. "
                f"Received: {metrics}"
            )
        return keyed

    def _for_metrics(self, outputs: dict[str, Tensor]) -> Any:
        return dict(outputs) if self._metrics_are_keyed else outputs[str(self.measured_output)]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TaskModel":
        return cls(**saved_arguments(config))


def images_of(inputs: Any) -> Tensor:
    return inputs["images"] if isinstance(inputs, Mapping) else inputs
