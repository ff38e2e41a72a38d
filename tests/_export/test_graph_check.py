import asyncio
import inspect
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._input_range import states_units
from keras_landmarks._runtimes import graph_check, input_units
from keras_landmarks._runtimes.tflite import TFLiteFile

IMAGES = tf.TensorSpec([None, None, None, 1])


def save(path, effect):
    @tf.function(input_signature=[IMAGES], autograph=False)
    def serve(images):
        effect(images)
        return {"probabilities": images}

    tf.saved_model.save(tf.Module(), path, signatures=serve)


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        ("EagerPyFunc", lambda x: tf.py_function(print, [x], [])),
        (
            "RestoreV2",
            lambda x: tf.raw_ops.RestoreV2(
                prefix="a", tensor_names=["b"], shape_and_slices=[""], dtypes=[tf.float32]
            ),
        ),
        ("Timestamp", lambda x: tf.timestamp()),
    ],
)
def test_any_op_with_state_of_an_unknown_kind_is_named(op, effect, tmp_path):
    save(tmp_path, effect)
    assert graph_check.side_effects(tmp_path) == op


def test_the_function_that_saves_weights_may_do_only_that_and_only_unnamed(tmp_path):
    save(tmp_path, lambda x: x)
    assert graph_check.side_effects(tmp_path) == ""
    file = tmp_path / "saved_model.pb"
    whole = file.read_bytes()
    for change, op in [("op", "WriteFile"), ("caller", "SaveV2")]:
        saved = SavedModel.FromString(whole)
        functions = saved.meta_graphs[0].graph_def.library.function
        (saver,) = [x for x in functions if "traced_save" in x.signature.name]
        if change == "op":
            saver.node_def.add(op=op)
        else:
            functions.add().node_def.add(op=saver.signature.name)
        file.write_bytes(saved.SerializeToString())
        assert op in graph_check.side_effects(tmp_path)


def test_a_model_that_calls_python_is_not_exported(tmp_path):
    calls = keras.layers.Lambda(
        lambda x: tf.ensure_shape(tf.numpy_function(np.abs, [x], x.dtype), x.shape), (2,)
    )
    with pytest.raises(InputError, match=r"was not written.*PyFunc"):
        keras_landmarks.export(keras.Sequential([keras.Input((2,)), calls]), tmp_path / "export")


def test_litert_runs_no_tensorflow_op(tmp_path):
    save(tmp_path / "writes", lambda x: tf.io.write_file(str(tmp_path / "written"), "text"))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "writes"))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    (tmp_path / "flex.tflite").write_bytes(content := converter.convert())
    assert b"FlexWriteFile" in content
    with pytest.raises(RuntimeError, match="Flex"):
        TFLiteFile(tmp_path / "flex.tflite")({"images": np.ones((1, 1, 1, 1))})
    assert not (tmp_path / "written").exists()


@pytest.fixture
def serving():
    pytest.importorskip("mlserver")
    from keras_landmarks import serving

    return serving


def opened(serving, path):
    from mlserver.settings import ModelParameters, ModelSettings

    parameters = ModelParameters(uri=str(path))
    runtime = serving.MLServerRuntime
    model = runtime(ModelSettings(name="model", implementation=runtime, parameters=parameters))
    asyncio.run(model.load())
    return model


def test_the_server_makes_the_same_checks(serving, tmp_path):
    for name in ["HARMLESS_STATE", "REACHES_OUTSIDE", "OWN_WEIGHTS"]:
        assert getattr(serving, name) == getattr(graph_check, name)
    ours = inspect.getsource(graph_check.side_effects).removeprefix("def ")
    assert ours in inspect.getsource(serving)
    assert inspect.getsource(graph_check._reaches_outside) in inspect.getsource(serving)
    assert serving.MOST_OUTSIDE == input_units.MOST_OUTSIDE
    assert all(states_units({key: True}) for key in serving.UNITS)

    save(tmp_path / "export", lambda x: tf.io.write_file(str(tmp_path / "written"), "text"))
    with pytest.raises(serving.InvalidModelURI, match="WriteFile"):
        opened(serving, tmp_path / "export")


def test_the_server_holds_arrays_to_the_range_in_a_folder_of_any_name(serving, tmp_path):
    def answer(model, value):
        given = serving.types.RequestInput(
            name="images", datatype="FP32", shape=[1, 1, 1, 1], data=[value]
        )
        return asyncio.run(model.predict(serving.types.InferenceRequest(inputs=[given])))

    doubling = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Rescaling(2.0)])
    write_saved_model(doubling, tmp_path / "export", metadata={"input_range": [0, 1]})
    for name in ["study [2024]", "Sch\udce4del"]:
        model = opened(serving, shutil.copytree(tmp_path / "export", tmp_path / name))
        assert answer(model, 1.25).outputs[0].data.root == [2.5]
    with pytest.raises(serving.InferenceError, match="expects values from 0 to 1"):
        answer(model, 200.0)
