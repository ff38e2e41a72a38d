"""The check that every layer passes, and a way to run one model in every runtime."""

import pickle
import subprocess
import sys

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._export.formats import FORMATS
from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._export.tflite.write import write_tflite
from keras_landmarks._runtimes.keras_model import KerasRuntime, name_outputs

RELOAD = """
import pickle, sys, keras, keras_landmarks.models
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
outputs = model(pickle.load(open(sys.argv[1] + "/inputs.pickle", "rb")))
outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)
pickle.dump(outputs, open(sys.argv[1] + "/outputs.pickle", "wb"))
"""


def every_runtime(model, folder):
    """Name -> a callable from {input name: array} to {output name: array}."""
    model.save(folder / "model.keras")
    runtimes = {
        "keras": KerasRuntime(model),
        "reloaded": KerasRuntime(keras.saving.load_model(folder / "model.keras")),
    }
    for name, write in {"saved_model": write_saved_model, "tflite": write_tflite}.items():
        write(model, folder / name)
        runtimes[name] = FORMATS[name].open(folder / name)
    return runtimes


def assert_same(actual, expected, atol=1e-4, where=""):
    actual, expected = name_outputs(actual), name_outputs(expected)
    assert actual.keys() == expected.keys(), where
    for key in expected:
        got, wanted = (np.asarray(x[key]).astype(float) for x in (actual, expected))
        assert got.shape == wanted.shape, f"{where} {key}"
        np.testing.assert_allclose(got, wanted, atol=atol, rtol=1e-5, err_msg=f"{where} {key}")


def check_layer(make_layer, cases, folder, *, differentiable=True, atol=1e-4, half_atol=0.05):
    """Checks unknown sizes, config, reloading, gradients, mixed precision and both exports.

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
            assert actual.shape.is_compatible_with(declared.shape), key
            assert actual.dtype.name == declared.dtype, key


def _check_config(layer, case, expected):
    twin = type(layer).from_config(layer.get_config())
    assert twin.get_config() == layer.get_config()
    twin(*case)
    twin.set_weights(layer.get_weights())
    assert_same(twin(*case), expected, 1e-6, where="config")


def _check_gradients(model, case):
    inputs = {name: tf.constant(array) for name, array in _named(case).items()}
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in model.input.items()}

    @tf.function(input_signature=[specs], autograph=False)
    def gradients(inputs):
        floats = [tensor for tensor in inputs.values() if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = [x for x in keras.tree.flatten(model(inputs)) if x.dtype.is_floating]
            loss = tf.add_n([tf.reduce_sum(tf.sin(output)) for output in outputs])
        found = tape.gradient(loss, floats + [weight.value for weight in model.trainable_weights])
        assert all(gradient is not None for gradient in found)
        return [tf.convert_to_tensor(gradient) for gradient in found]

    found = gradients(inputs)
    assert all(np.isfinite(gradient).all() for gradient in found)
    assert any(np.any(gradient) for gradient in found)


def _check_mixed_precision(make_layer, layer, case, expected, atol):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        half = make_layer()
        half(*case)
        half.set_weights(layer.get_weights())
        assert_same(half(*case), expected, atol, where="mixed_float16")
    finally:
        keras.config.set_dtype_policy("float32")


def _in_fresh_process(folder, case):
    (folder / "inputs.pickle").write_bytes(pickle.dumps(_named(case)))
    done = subprocess.run([sys.executable, "-c", RELOAD, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "outputs.pickle").read_bytes())
