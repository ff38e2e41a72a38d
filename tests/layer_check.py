"""The check that every layer passes, and a way to run one model in every runtime."""

import multiprocessing
import pickle
from contextlib import contextmanager

import keras
import numpy as np

from keras_landmarks._internals import input_structure
from tests.backends import BACKEND, compiled, gradients, to_numpy

RELOAD = """
import pickle, sys
assert "keras_landmarks" not in sys.modules
import keras, keras_landmarks.models
model = keras.saving.load_model(folder / "model.keras")
outputs = model(pickle.loads((folder / "inputs.pickle").read_bytes()))
outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)
(folder / "outputs.pickle").write_bytes(pickle.dumps(outputs))
"""


def every_runtime(model, folder):
    """Name -> a callable from {input name: array} to {output name: array}."""
    model.save(folder / "model.keras")
    models = {"keras": model, "reloaded": keras.saving.load_model(folder / "model.keras")}
    if BACKEND != "tensorflow":
        return {name: _by_name(each) for name, each in models.items()}
    from keras_landmarks._export.formats import FORMATS
    from keras_landmarks._export.onnx.write import write_onnx
    from keras_landmarks._export.saved_model.write import write_saved_model
    from keras_landmarks._export.tflite.write import write_tflite
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    runtimes = {name: KerasRuntime(each) for name, each in models.items()}
    writers = {"saved_model": write_saved_model, "tflite": write_tflite, "onnx": write_onnx}
    for name, write in writers.items():
        write(model, folder / name)
        runtimes[name] = FORMATS[name].open(folder / name)
    return runtimes


def _by_name(model):
    """JAX compiles `predict_on_batch`, unless the model says that it cannot be compiled."""

    def run(inputs):
        declared = input_structure(model)
        names = list(declared) if isinstance(declared, dict) else list(inputs)
        tensors = (
            declared if isinstance(declared, dict) else dict(zip(names, model.inputs, strict=True))
        )
        arrays = {name: np.asarray(inputs[name], tensors[name].dtype) for name in names}
        if not isinstance(declared, dict):
            arrays = keras.tree.pack_sequence_as(declared, list(arrays.values()))
        return name_outputs(model.predict_on_batch(arrays))

    return run


def name_outputs(outputs):
    if isinstance(outputs, dict):
        return {"_".join(map(str, path)): x for path, x in keras.tree.flatten_with_path(outputs)}
    flat = keras.tree.flatten(outputs)
    return {"probabilities" if len(flat) == 1 else f"output_{i}": x for i, x in enumerate(flat)}


@contextmanager
def channels_first():
    keras.config.set_image_data_format("channels_first")
    try:
        yield
    finally:
        keras.config.set_image_data_format("channels_last")


def assert_same(actual, expected, atol=1e-4, where=""):
    actual, expected = name_outputs(actual), name_outputs(expected)
    assert actual.keys() == expected.keys(), where
    for key in expected:
        got, wanted = (np.asarray(to_numpy(x[key])).astype(float) for x in (actual, expected))
        assert got.shape == wanted.shape, f"{where} {key}"
        np.testing.assert_allclose(got, wanted, atol=atol, rtol=1e-5, err_msg=f"{where} {key}")


def check_layer(make_layer, cases, folder, *, differentiable=True, atol=1e-4, half_atol=0.05):
    """Checks unknown sizes, config, cloning, reloading, gradients, mixed precision, a global
    `channels_first`, XLA if the layer `supports_jit`, and on TensorFlow the three exports.

    `cases` holds two or more tuples of the layer's arguments (arrays, or dictionaries of them).
    Each axis whose length differs between the cases is left unknown, as is the batch.
    Returns `run(*arguments)`, which gives {runtime: {output name: array}}.
    """
    layer = make_layer()
    model = _model_of_unknown_sizes(layer, cases)
    expected = [layer(*case) for case in cases]
    _check_declared_outputs(model, expected)
    _check_config(layer, cases[0], expected[0])
    if differentiable:
        _check_gradients(model, cases[0])
    _check_mixed_precision(make_layer, layer, cases[0], expected[0], half_atol)

    _check_clone(model, cases[0], expected[0])
    with channels_first():
        _check_twin(make_layer(), layer, cases[0], expected[0], 1e-6, "channels_first")
    if layer.supports_jit:
        assert_same(compiled(model)(_named(cases[0])), expected[0], atol, where="XLA")

    runtimes = every_runtime(model, folder)

    def run(*case):
        return {name: runtime(_named(case)) for name, runtime in runtimes.items()}

    for case, wanted in zip(cases, expected, strict=True):
        for name, outputs in run(*case).items():
            assert_same(outputs, wanted, atol, where=name)
    assert_same(_in_fresh_process(folder, cases[0]), expected[0], atol, where="fresh process")
    return run


def _named(case):
    return {f"input_{index}": array for index, array in enumerate(keras.tree.flatten(case))}


def _model_of_unknown_sizes(layer, cases):
    inputs = {}
    for name, first in _named(cases[0]).items():
        shapes = [_named(case)[name].shape for case in cases]
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
        inputs[name] = keras.Input(shape[1:], dtype=first.dtype.name, name=name)
    assert any(None in tensor.shape[1:] for tensor in inputs.values()), "vary a size between cases"
    return keras.Model(inputs, layer(*keras.tree.pack_sequence_as(cases[0], list(inputs.values()))))


def _check_declared_outputs(model, expected):
    for outputs in expected:
        for key, declared in name_outputs(model.output).items():
            actual = name_outputs(outputs)[key]
            sizes = zip(actual.shape, declared.shape, strict=True)
            assert all(stated in (None, size) for size, stated in sizes), key
            assert keras.backend.standardize_dtype(actual.dtype) == declared.dtype, key


def _check_config(layer, case, expected):
    twin = type(layer).from_config(layer.get_config())
    assert twin.get_config() == layer.get_config()
    _check_twin(twin, layer, case, expected, 1e-6, "config")


def _check_twin(twin, layer, case, expected, atol, where):
    twin(*case)
    twin.set_weights(layer.get_weights())
    assert_same(twin(*case), expected, atol, where)


def _check_clone(model, case, expected):
    _check_twin(keras.models.clone_model(model), model, [_named(case)], expected, 1e-6, "clone")


def _check_gradients(model, case):
    inputs = _named(case)
    floats = {name: x for name, x in inputs.items() if x.dtype.kind == "f"}

    def loss(inputs):
        outputs = keras.tree.flatten(
            model(keras.tree.map_structure(keras.ops.convert_to_tensor, inputs))
        )
        outputs = [x for x in outputs if keras.backend.is_float_dtype(x.dtype)]
        return sum(keras.ops.sum(keras.ops.sin(output)) for output in outputs)

    if BACKEND == "tensorflow":
        import tensorflow as tf

        # Traced with unknown sizes, as `fit` on crops of several sizes does.
        specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in model.input.items()}
        loss = tf.function(loss, input_signature=[specs], autograph=False)
    found = gradients(
        lambda *tensors: loss(inputs | dict(zip(floats, tensors, strict=True))),
        *floats.values(),
        weights=model.trainable_weights,
    )
    assert all(np.isfinite(gradient).all() for gradient in found)
    assert any(np.any(gradient) for gradient in found)


def _check_mixed_precision(make_layer, layer, case, expected, atol):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        _check_twin(make_layer(), layer, case, expected, atol, "mixed_float16")
    finally:
        keras.config.set_dtype_policy("float32")


def _in_fresh_process(folder, case):
    (folder / "inputs.pickle").write_bytes(pickle.dumps(_named(case)))
    # It is forked from a process that has only imported Keras, which takes most of the time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["keras"])
    (process := context.Process(target=exec, args=(RELOAD, {"folder": folder}))).start()
    process.join()
    assert process.exitcode == 0
    return pickle.loads((folder / "outputs.pickle").read_bytes())
