"""Every use of a private Keras or TensorFlow API. `tests/test_internals.py` pins each one.

The exception is `serving.py`, which has to work without this package. TensorFlow is imported
only where it is needed, because the other backends run without it.
"""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import keras
from keras.src.api_export import get_symbol_from_name as keras_symbol
from keras.src.legacy.saving import json_utils, legacy_h5_format, saving_utils
from keras.src.models import cloning
from keras.src.ops.node import Node
from keras.src.saving.serialization_lib import SafeModeScope

from keras_landmarks._errors import InputError

__all__ = ["Node", "SafeModeScope", "keras_symbol"]

ModelClass = TypeVar("ModelClass", bound=type)
#: These attributes of a layer list its calls in every model that uses it.
CALL_HISTORY = ("_inbound_nodes", "_outbound_nodes")
#: A metric with this attribute tells callbacks whether "up" or "down" is better.
METRIC_DIRECTION = "_direction"
decode_hdf5_config = json_utils.decode
#: Drops what `add_loss` has collected, as a call of the whole model would.
clear_losses = keras.Layer._clear_losses


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer itself and every layer inside it, at any depth."""
    return layer._flatten_layers()


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def own_variables(layer: keras.Layer) -> list[keras.Variable]:
    inherited = {id(variable) for child in child_layers(layer) for variable in child.variables}
    return [variable for variable in layer.variables if id(variable) not in inherited]


def has_graph(operation: keras.Operation) -> bool:
    """Whether it is a functional model, or a `Sequential` one that knows its input."""
    return hasattr(getattr(operation, "_functional", operation), "_nodes_by_depth")


def graph_nodes(model: keras.Model) -> list[Node]:
    """Each call of a layer in the model, in the order in which they run."""
    levels = sorted(_graph(model)._nodes_by_depth.items(), reverse=True)
    return [node for _, nodes in levels for node in nodes if not node.is_input]


def input_structure(model: keras.Model) -> Any:
    """The inputs as they were declared. `model.input` loses dictionary keys and a list of one."""
    return _graph(model)._inputs_struct


def output_structure(model: keras.Model) -> Any:
    return _graph(model)._outputs_struct


def producer_of(tensor: keras.KerasTensor) -> keras.Operation:
    return tensor._keras_history.operation


def _graph(model: keras.Model) -> keras.Model:
    if not has_graph(model):
        raise InputError(
            f"The model {model.name!r} has no declared inputs. "
            "Wrap it: inputs = keras.Input(...); keras.Model(inputs, model(inputs))."
        )
    return getattr(model, "_functional", model)


def model_from_hdf5(config: dict[str, Any], file: Any) -> keras.Model:
    """Builds the model from a configuration that we have checked, and loads the file's weights."""
    model = saving_utils.model_from_config(config)
    weights = legacy_h5_format.safe_get_h5_group(file, "model_weights")
    legacy_h5_format.load_weights_from_hdf5_group(weights, model)
    return model


def meta_graphs(saved_model: Path) -> Any:
    """The graphs of a SavedModel as protocol buffers. Nothing in them is run."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString((saved_model / "saved_model.pb").read_bytes()).meta_graphs


def simplified_graph(graph: Any, kept_nodes: list[str], passes: list[str]) -> Any:
    """Runs these passes of TensorFlow's graph optimiser on a `GraphDef`."""
    import tensorflow as tf
    from tensorflow.python.grappler.tf_optimizer import OptimizeGraph

    whole, config = tf.compat.v1.MetaGraphDef(graph_def=graph), tf.compat.v1.ConfigProto()
    whole.collection_def["train_op"].node_list.value.extend(kept_nodes)
    config.graph_options.rewrite_options.optimizers.extend(passes)
    config.graph_options.rewrite_options.min_graph_nodes = -1
    return OptimizeGraph(config, whole)


def with_captures_as_constants(function: Any) -> Any:
    """A concrete function that holds the values of the variables and tensors which it captured."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, False, aggressive_inlining=True)


def op_definition(name: str) -> Any:
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name)


def is_recording_gradients() -> bool:
    from tensorflow.python.eager import record

    return record.could_possibly_record()


def is_compiling_with_xla() -> bool:
    """Whether TensorFlow is tracing a `jit_compile` function, or anything that one calls."""
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def set_cluster_timeouts(tasks_by_job: dict[str, int], joining: int, silence: int) -> None:
    """Sets both in seconds. The first job leads. No strategy takes these as arguments."""
    from tensorflow.python.eager import context

    context.context().configure_coordination_service(
        "standalone",
        f"/job:{next(iter(tasks_by_job))}/replica:0/task:0",
        cluster_register_timeout_in_ms=1000 * joining,
        heartbeat_timeout_in_ms=1000 * silence,
    )
    for job, count in tasks_by_job.items():
        context.context().coordination_service.coordinated_job_list.add(name=job, num_tasks=count)


def loss_tracker(model: keras.Model) -> keras.metrics.Mean:
    """The mean that a compiled model logs as "loss"."""
    return model._loss_tracker


def build_compiled_metrics(model: keras.Model, outputs: Any) -> None:
    """Builds them for labels like the symbolic `outputs`. None drops an earlier `compile`'s."""
    if outputs is None:
        model._compile_metrics = None
    else:
        model._compile_metrics.build(outputs, outputs)


def without_trial_batch(cls: ModelClass) -> ModelClass:
    """`fit` and `evaluate` then build only the optimiser before the first step.

    Keras would run a batch through the decoder and the compiled loss. Under a strategy it would
    first average the batch over the replicas, uint8 images included.
    """

    def build_optimizer(self: keras.Model, iterator: Any = None, data_batch: Any = None) -> None:
        if self.optimizer is not None and not self.optimizer.built:
            strategy = getattr(self, "_distribute_strategy", None)
            with strategy.scope() if strategy else nullcontext():
                self.optimizer.build(self.trainable_variables)

    cls._maybe_symbolic_build = cls._symbolic_build = build_optimizer  # type: ignore[attr-defined]
    return cls


def convert_clones(cls: type, convert: Callable[[Any, keras.Model], keras.Model]) -> None:
    """`keras.models.clone_model` then returns `convert(model, clone)` for a model of that class.

    Keras has no hook for this, and makes a plain model of any functional subclass whose constructor
    has arguments of its own. Other models are cloned as before.
    """
    plain_clone = cloning._clone_functional_model

    def clone(model: keras.Model, *args: Any, **kwargs: Any) -> keras.Model:
        plain = plain_clone(model, *args, **kwargs)
        return convert(model, plain) if isinstance(model, cls) else plain

    cloning._clone_functional_model = clone


class WholeBatchAdamW(keras.optimizers.AdamW):
    """Adds up the replicas' gradients and then clips them. Keras clips each replica's own."""

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        import tensorflow as tf

        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            grads = tf.distribute.get_replica_context().all_reduce("SUM", list(grads))
        return super()._clip_gradients(grads)

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> Any:
        return grads_and_vars

    def slots(self) -> dict[str, list[keras.Variable]]:
        """The optimiser's state, with one entry for each trainable variable."""
        return {"momentum": self._momentums, "velocity": self._velocities}

    def path_and_momentum(self, variable: Any) -> tuple[str, keras.Variable]:
        index = self._get_variable_index(variable)
        return self._trainable_variables[index].path, self._momentums[index]
