"""Each private Keras and TensorFlow API still does what `_internals` relies on."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import keras_landmarks
from keras_landmarks import _internals as internals

PACKAGE = Path(keras_landmarks.__file__).parent


@pytest.fixture
def model():
    inner = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="dense")], name="inner")
    inputs = {"x": keras.Input((2,), name="input")}
    return keras.Model(inputs, [keras.layers.ReLU(name="relu")(inner(inputs["x"]))], name="outer")


def names(layers):
    return [layer.name for layer in layers if not isinstance(layer, keras.layers.InputLayer)]


def test_no_other_module_uses_a_private_api():
    private = re.compile(
        r"keras\.src|tensorflow\.(python|core|lite\.python)|tf\.__internal__"
        r"|(?<!self)(?<!cls)\._(?!_|self_|replace\b|fields\b|asdict\b)[a-z]|attr\([\w.]+, ._[a-z]"
    )
    found = [
        f"{file.name}: {line.strip()}"
        for file in PACKAGE.rglob("*.py")
        if file.name not in ("_internals.py", "serving.py")
        for line in file.read_text(encoding="utf-8").splitlines()
        if private.search(re.sub(r"keras_landmarks[\w.]*|\{__name__\}[\w.]*", "", line))
    ]
    assert found == []


def test_layers_and_their_variables(model):
    assert sorted(names(internals.all_layers(model))) == ["dense", "inner", "outer", "relu"]
    assert names(internals.child_layers(model)) == ["inner", "relu"]
    dense = model.get_layer("inner").get_layer("dense")
    assert (len(internals.own_variables(dense)), internals.own_variables(model)) == (2, [])
    assert all(isinstance(getattr(dense, name), list) for name in internals.CALL_HISTORY)


def test_the_graph_of_a_model(model):
    nodes = internals.graph_nodes(model)
    assert [node.operation.name for node in nodes] == ["inner", "relu"]
    assert all(isinstance(node, internals.Node) for node in nodes)
    assert list(internals.input_structure(model)) == ["x"]
    (output,) = internals.output_structure(model)
    assert internals.producer_of(output) is model.get_layer("relu")
    assert internals.has_graph(model.get_layer("inner"))
    assert not any(map(internals.has_graph, [keras.Sequential(), keras.layers.ReLU()]))


def test_safe_mode_outranks_what_the_caller_allows():
    config = keras.saving.serialize_keras_object(keras.layers.Lambda(lambda x: x))
    with internals.SafeModeScope(True), pytest.raises((ValueError, TypeError), match="Lambda"):
        keras.saving.deserialize_keras_object(config, safe_mode=False)
    assert internals.keras_symbol("keras.ops.tanh") is keras.ops.tanh
    assert internals.keras_symbol("os.system") is None


def test_hdf5(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5") as file:
        config = internals.decode_hdf5_config(file.attrs["model_config"])
        np.testing.assert_equal(
            internals.model_from_hdf5(config, file).get_weights(), model.get_weights()
        )


def test_saved_graphs_and_op_definitions(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path)
    (graph,) = internals.meta_graphs(tmp_path)
    assert graph.HasField("object_graph_def")
    assert internals.op_definition("WriteFile").is_stateful
    assert internals.op_definition("NoSuchOp") is None


def test_a_graph_is_frozen_and_simplified():
    weight = tf.Variable(2.0)
    traced = tf.function(lambda x: tf.identity(x * (weight + 1), "end"))
    frozen = internals.with_captures_as_constants(traced.get_concrete_function(tf.TensorSpec([2])))
    graph = internals.simplified_graph(
        frozen.graph.as_graph_def(), ["end"], ["constfold", "dependency"]
    )
    assert sorted(node.op for node in graph.node) == ["Const", "Identity", "Mul", "Placeholder"]


def test_a_gradient_tape_is_noticed():
    assert not internals.is_recording_gradients()
    with tf.GradientTape():
        assert internals.is_recording_gradients()


@pytest.mark.parametrize("xla", [False, True])
def test_xla_is_noticed_inside_loops_and_nested_functions(xla):
    nested = tf.function(lambda: tf.constant(int(internals.is_compiling_with_xla())))

    @tf.function(jit_compile=xla, autograph=False)
    def outer():
        return tf.while_loop(lambda x: x < 0, lambda _: [nested()], [-1])

    assert keras.tree.flatten(outer())[0] == xla


def test_cluster_timeouts(monkeypatch):
    fresh = context.Context()
    monkeypatch.setattr(context, "context", lambda: fresh)
    internals.set_cluster_timeouts({"chief": 1, "worker": 2}, 5, 7)
    service = fresh.coordination_service
    assert (service.cluster_register_timeout_in_ms, service.heartbeat_timeout_in_ms) == (5000, 7000)
    assert [job.num_tasks for job in service.coordinated_job_list] == [1, 2]


def test_the_methods_that_we_override_exist():
    assert {"_maybe_symbolic_build", "_symbolic_build"} <= set(dir(keras.Model))
    assert {"_clip_gradients", "_all_reduce_sum_gradients"} <= set(dir(keras.optimizers.AdamW))


def test_compiled_metrics_exist_before_any_step():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile(metrics=["mae"])
    internals.build_compiled_metrics(model, model.outputs[0])
    internals.loss_tracker(model).update_state(3.0)
    assert model.get_metrics_result() == {"loss": 3, "mae": 0}
    internals.build_compiled_metrics(model, None)
    assert model.get_metrics_result() == {"loss": 3}


def test_only_clones_of_the_named_class_are_converted(monkeypatch):
    class Own(keras.Model):
        pass

    cloning = internals.cloning
    monkeypatch.setattr(cloning, "_clone_functional_model", cloning._clone_functional_model)
    internals.convert_clones(Own, lambda model, clone: (model, clone))
    inputs = keras.Input((2,))
    own, plain = (cls(inputs, keras.layers.ReLU()(inputs)) for cls in (Own, keras.Model))
    original, clone = keras.models.clone_model(own)
    assert original is own and clone is not own and clone.output_shape == (None, 2)
    assert type(keras.models.clone_model(plain)) is type(plain)


def test_the_optimizers_state():
    weight, optimizer = keras.Variable([1.0], name="weight"), internals.WholeBatchAdamW(clipvalue=1)
    optimizer.apply([tf.constant([5.0])], [weight])
    path, momentum = optimizer.path_and_momentum(weight)
    assert path == "weight" and momentum is optimizer.slots()["momentum"][0]
    np.testing.assert_allclose(momentum, [0.1], rtol=1e-5)


def test_collected_losses_can_be_dropped():
    layer = keras.layers.ActivityRegularization(l1=1)
    layer(np.ones((1, 1)))
    assert len(layer.losses) == 1
    internals.clear_losses(layer)
    assert layer.losses == []


def test_a_callback_learns_a_metrics_direction():
    model = keras.Sequential([keras.Input((1, 2)), keras.layers.Dense(2)])
    model.compile("sgd", "mse", metrics=[keras_landmarks.metrics.SuccessRate(1)])
    stopping = keras.callbacks.EarlyStopping("success_rate")
    model.fit(np.ones((1, 1, 2)), np.ones((1, 1, 2)), callbacks=[stopping], verbose=0)
    assert stopping.monitor_op(1, 0)
