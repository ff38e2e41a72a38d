"""The three zoo models, exported and then served by a real MLServer on the loopback."""

import importlib.util
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

import keras_landmarks
from benchmarks import serving
from keras_landmarks import InputError
from keras_landmarks._export.saved_model import encoded_images
from keras_landmarks._export.saved_model.for_serving import WARM_UP_FILE, prepare_for_serving
from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._geometry.anatomy import MAX_SEARCH_SIDE
from keras_landmarks._workflows.predictors import open_predictor

RUNTIME_FILE = Path(keras_landmarks.__file__).with_name("serving.py")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("serving")


@pytest.fixture(scope="module")
def exports(root):
    """Name -> (predictor, probe). Other tests compare these exports with Keras."""
    opened = {}
    for name in ("mouse_skull", "bee_pose", "nuclei"):
        write_saved_model(keras_landmarks.load(name), root / name / "10", for_serving=True)
        (root / name / "9").mkdir()
        task, predictor = open_predictor(root / name)
        opened[name] = predictor, task.probe(predictor)
        prepare_for_serving(root / name / "10", *opened[name])
    return opened


@pytest.fixture(scope="module")
def server(root, request):
    if not importlib.util.find_spec("mlserver"):
        pytest.skip("MLServer is not installed: it comes with the extra `serve`")
    names = dict.fromkeys(request.getfixturevalue("exports"), serving.RUNTIME)
    shutil.copy(RUNTIME_FILE, root / "copied.py")
    with serving.running_server(root, names | {"nuclei": "copied.MLServerRuntime"}) as running:
        yield running


@pytest.fixture(scope="module")
def cases(exports):
    bees = exports["bee_pose"][1]["images"][0]
    return [
        *serving.scan_cases("mouse_skull", *exports["mouse_skull"]),
        *serving.image_cases("bee_pose", exports["bee_pose"][0], bees),
        *serving.image_cases("nuclei", exports["nuclei"][0], bees[:40, :56]),
    ]


def test_eight_clients_get_right_answers_in_flat_memory(server, cases):
    assert [fault for fault, _ in serving.send_all(server, cases, 8) if fault] == []
    before = server.megabytes()
    mixed = [case for case in cases if not case.kind.endswith("scan")] * 3
    random.Random(0).shuffle(mixed)
    assert [fault for fault, _ in serving.send_all(server, mixed, 8) if fault] == []
    assert server.megabytes() < 1.1 * before


def test_images_of_two_sizes_are_each_answered_as_if_alone(server, exports):
    predictor, probe = exports["bee_pose"]
    images = [probe["images"][0], probe["images"][0, 20:, :300]]
    alone = [predictor({"images": image[None]}) for image in images]
    expected = {key: np.concatenate([found[key] for found in alone]) for key in alone[0]}
    assert expected["num_detections"].sum() > 0
    body = serving.request(serving.as_files(*(serving.encoded(x, "PNG") for x in images)))
    assert server.fault(serving.Case("two sizes", "bee_pose", body, expected)) is None


def test_fractions_are_not_taken_for_whole_pixel_values(server):
    body = serving.request(serving.as_list("images", np.full((1, 4, 4, 3), 0.5)))
    assert server.fault(serving.Case("0 to 1", "bee_pose", body, "do not fit")) is None


def test_the_server_describes_a_model(server, exports):
    described = json.loads(server.send("models/mouse_skull")[1])
    assert [x["shape"] for x in described["inputs"]] == [[-1, 4, 4], [-1, -1, -1, -1, 1]]
    names = json.loads(described["parameters"]["keras_landmarks"])["names"]
    assert names == exports["mouse_skull"][0].metadata["names"]


def test_a_model_answers_under_its_version(server, exports):
    assert json.loads(server.send("models/bee_pose")[1])["versions"] == ["10"]
    body = serving.request(serving.as_list("images", np.zeros((1, 32, 32, 3), "uint8")))
    status, answer = server.send("models/bee_pose/versions/10/infer", body)
    assert (status, json.loads(answer)["model_version"]) == (200, "10")
    assert server.send("models/bee_pose/versions/9/infer", body)[0] == 404


def test_a_1080p_frame_goes_over_grpc(server, exports):
    import grpc
    from mlserver.grpc import dataplane_pb2, dataplane_pb2_grpc

    predictor, probe = exports["bee_pose"]
    frame = probe["images"].repeat(3, 1).repeat(3, 2)
    request = dataplane_pb2.ModelInferRequest(model_name="bee_pose", model_version="10")
    request.inputs.add(name="images", datatype="UINT8", shape=[1, 1080, 1920, 3])
    request.raw_input_contents.append(frame.tobytes())
    address, direct = f"{serving.HOST}:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, direct) as channel:
        answer = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    contents = dict(zip([x.name for x in answer.outputs], answer.raw_output_contents, strict=True))
    expected = predictor({"images": frame})["keypoints"]
    assert expected.any()
    np.testing.assert_allclose(
        np.frombuffer(contents["keypoints"], "<f4"), expected.ravel(), atol=0.01
    )


def test_no_export_needs_xla_or_python(root, exports):
    for name in exports:
        saved = SavedModel.FromString((root / name / "10" / "saved_model.pb").read_bytes())
        graph = saved.meta_graphs[0].graph_def
        nodes = [node for function in graph.library.function for node in function.node_def]
        assert not [node.op for node in nodes if "Xla" in node.op or "PyFunc" in node.op]
        for part in [*nodes, *graph.library.function]:
            assert not ("_XlaMustCompile" in part.attr and part.attr["_XlaMustCompile"].b)


def test_warm_up_requests_are_as_tensorflow_serving_defines_them(root, exports):
    predictor, probe = exports["bee_pose"]
    file, requests = root / "bee_pose" / "10" / WARM_UP_FILE, []
    for record in tf.data.TFRecordDataset(file):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        ((name, tensor),) = request.inputs.items()
        # TensorFlow's own parser, as in the server.
        values = tf.io.parse_tensor(tensor.SerializeToString(), tensor.dtype)
        predictor.signatures[request.model_spec.signature_name](**{name: values})
        requests.append(values)
    np.testing.assert_array_equal(requests[0], probe["images"], strict=True)
    assert [x.shape for x in requests[1:]] == [(1, 512, 512, 3), (2,)]
    assert file.stat().st_size < probe["images"].size + 512 * 512


def test_export_checks_the_bytes_signature_and_numbers_its_versions(monkeypatch, tmp_path):
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Rescaling(1 / 255)])
    (tmp_path / "9").mkdir()
    assert keras_landmarks.export(model, tmp_path, next_version=True).path == tmp_path / "10"
    assert (tmp_path / "10" / WARM_UP_FILE).is_file()
    with pytest.raises(InputError, match="is a SavedModel"):
        keras_landmarks.export(model, tmp_path / "10", next_version=True)

    monkeypatch.setattr(encoded_images, "_upright", lambda pixels, _: pixels)
    with pytest.raises(InputError, match="from the bytes of a"):
        keras_landmarks.export(model, tmp_path, next_version=True)
    assert {path.name for path in tmp_path.iterdir()} == {"9", "10"}


def test_the_runtime_stands_alone_and_names_its_extra():
    source = RUNTIME_FILE.read_text()
    assert "import keras" not in source
    assert "from keras" not in source
    assert f"MAX_SEARCH_SIDE = {MAX_SEARCH_SIDE}\n" in source
    code = "import sys; sys.modules['mlserver'] = None; import keras_landmarks.serving"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "keras-landmarks[serve]" in done.stderr.splitlines()[-1]
