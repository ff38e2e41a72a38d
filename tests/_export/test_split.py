import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._runtimes.tflite import TFLiteRuntime
from keras_landmarks.layers import VoteDecode, VoteHead
from keras_landmarks.models import SlidingWindow, VoteLandmarker, to_fully_convolutional, unet
from tests.exported import op_kinds


def landmarker():
    return VoteLandmarker(unet((None, None, 1), widths=(4, 8)), 2, radius=4, threshold=0.01)


def with_nms():
    raw = [keras.layers.Conv2D(8, 8, 8, activation="sigmoid"), keras.layers.Reshape((12, 8))]
    network = keras.Sequential([keras.Input((24, 32, 3)), *raw, keras.layers.Rescaling(1)])
    layout = {"num_keypoints": 1, "channels_first": False, "coordinates": "normalized"}
    layout |= {"num_classes": 1, "keypoint_values": 3}
    return keras_landmarks.add_nms(network, **layout, letterbox=True, threshold_inputs=True)


def nested_with_a_side_output():
    images = keras.Input((None, None, 1))
    features = keras.layers.Conv2D(4, 3, padding="same")(images)
    decoder = keras.Sequential([VoteHead(2, radius=3), VoteDecode(radius=3, threshold=0.01)])
    points = keras.ops.multiply(decoder(features)["points"], 0.5)
    return keras.Model(images, {"halved": points, "features": features})


def classifier():
    stack = [keras.layers.Conv2D(2, 3), keras.layers.Flatten()]
    last = keras.layers.Dense(2, "softmax", name="last")
    return keras.Sequential([keras.Input((5, 5, 1)), *stack, last])


@pytest.mark.parametrize(
    "make",
    [landmarker, with_nms, nested_with_a_side_output, lambda: to_fully_convolutional(classifier())],
)
def test_a_static_network_and_its_decoder_equal_keras(make, rng, tmp_path):
    keras.utils.set_random_seed(0)
    model, path = make(), tmp_path / "model.tflite"
    done = keras_landmarks.export(model, path, input_shape=(22, 30), static=True)
    network = Interpreter(str(path))
    assert network.num_subgraphs() == 1
    assert all((x["shape_signature"] > 0).all() for x in network.get_tensor_details())
    assert not {"SHAPE", "WHERE"} & set(op_kinds(path))

    reference = KerasRuntime(model)
    shape, dtype = reference.inputs["images"]
    inputs = {name: np.array([0.3], "f") for name in reference.inputs}
    inputs["images"] = rng.uniform(0, 255 if shape[-1] == 3 else 1, (1, 22, 30, shape[-1]))
    inputs["images"] = inputs["images"].astype(dtype)
    found = network.get_signature_runner()(images=inputs["images"])
    if done.decoder:
        decode = Interpreter(str(done.decoder.path)).get_signature_runner()
        found |= decode(**{name: (inputs | found)[name] for name in done.decoder.inputs})
    chained = TFLiteRuntime(path)(inputs)
    for name, wanted in reference(inputs).items():
        assert np.any(wanted) or name in ("classes", "found")
        np.testing.assert_allclose(found[name] * 1.0, wanted, atol=1e-3, err_msg=name)
        np.testing.assert_array_equal(chained[name], found[name])

    if done.decoder:
        done.decoder.path.write_bytes(path.read_bytes())
        with pytest.raises(InputError, match=r"model\.decoder\.tflite, belongs to another"):
            TFLiteRuntime(path)


def test_a_network_in_a_loop_has_no_static_form(tmp_path):
    model = SlidingWindow(classifier(), batch_size=8)
    with pytest.raises(InputError, match="--static needs --input-shape"):
        keras_landmarks.export(model, tmp_path / "model.tflite", static=True)
    with pytest.raises(InputError, match="no static form"):
        keras_landmarks.export(model, tmp_path / "model.tflite", input_shape="9,9", static=True)
    assert not list(tmp_path.iterdir())
