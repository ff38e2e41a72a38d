import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks.layers import YoloPoseNMS
from tests.backends import BACKEND, gradients, to_numpy
from tests.layer_check import assert_same, check_layer, every_runtime
from tests.nms_reference import as_yolo, coarse_candidates, reference_nms


def test_shared_check(rng, tmp_path):
    cases = [coarse_candidates(rng, *size, 2) for size in [(2, 30), (1, 3), (2, 0)]]
    run = check_layer(
        lambda: YoloPoseNMS(2, num_classes=2, max_detections=9, normalized_to=1),
        [(as_yolo(*case),) for case in cases],
        tmp_path,
    )
    for name, found in run(as_yolo(*cases[0])).items():
        assert_same(found, reference_nms(*cases[0], max_detections=9), 0, name)


def test_rows_with_objectness_at_a_fixed_size_in_every_runtime(rng, tmp_path):
    boxes, scores, keypoints = coarse_candidates(rng, 8, 30, 3)
    boxes[0, :2, 0], keypoints[..., 2] = np.nan, 1
    rows = as_yolo(boxes, scores, keypoints[..., :2]).transpose(0, 2, 1)
    scores[0, :2] = 0
    layer = YoloPoseNMS(2, num_classes=2, objectness=True, channels_first=False, keypoint_values=2)
    raw = keras.Input(batch_shape=rows.shape, name="raw")
    expected = reference_nms(boxes, scores[..., :1] * scores[..., 1:], keypoints)
    for name, runtime in every_runtime(keras.Model(raw, layer(raw)), tmp_path).items():
        assert_same(runtime({"raw": rows}), expected, 0, name)


def test_a_fixed_batch_of_one_in_every_runtime(rng, tmp_path):
    """TensorFlow gives it to a kernel whose LiteRT twin treats ties and thresholds otherwise."""
    raw = keras.Input(batch_shape=(1, 11, 40), name="raw")
    layer = YoloPoseNMS(2, iou_threshold=0.5, max_detections=30)
    runtimes = every_runtime(keras.Model(raw, layer(raw)), tmp_path)
    for passing in (0, 40, 1, 40, 40, 0, 40):
        boxes, scores, keypoints = coarse_candidates(rng, 1, 40)
        scores[:, 0], scores[:, passing:] = 1, 0
        expected = reference_nms(boxes, scores, keypoints, iou_threshold=0.5, max_detections=30)
        for name, runtime in runtimes.items():
            assert_same(runtime({"raw": as_yolo(boxes, scores, keypoints)}), expected, 0, name)


@given(
    seed=st.integers(0, 999),
    num_classes=st.sampled_from([1, 3]),
    objectness=st.booleans(),
    channels_first=st.booleans(),
    keypoint_values=st.sampled_from([2, 3]),
    normalized_to=st.sampled_from([None, (16, 32)]),
    metric=st.sampled_from(["iou", "oks"]),
)
def test_every_layout_matches_plain_loops(seed, metric, **layout):
    rng = np.random.default_rng(seed)
    channels = layout["num_classes"] + layout["objectness"]
    boxes, scores, keypoints = coarse_candidates(rng, rng.integers(1, 4), 25, channels)
    if layout["keypoint_values"] == 2:
        keypoints[..., 2] = 1
    height, width = layout["normalized_to"] or (1, 1)
    points = (keypoints / [width, height, 1])[..., : layout["keypoint_values"]]
    raw = as_yolo(boxes / [width, height, width, height], scores, points)
    raw = raw if layout["channels_first"] else raw.transpose(0, 2, 1)
    if layout["objectness"]:
        scores = scores[..., :1] * scores[..., 1:]

    options = {"metric": metric, "sigmas": [0.1, 0.3]}
    layer = YoloPoseNMS(2, max_detections=25, **layout, **options)
    expected = reference_nms(boxes, scores, keypoints, max_detections=25, **options)
    assert_same(layer(raw), expected, 0)


@pytest.mark.parametrize(("threshold", "scores"), [(0.25, [0]), (0.1, [0.2])])
def test_the_score_is_objectness_times_class_score(threshold, scores):
    layer = YoloPoseNMS(
        1, objectness=True, channels_first=False, score_threshold=threshold, max_detections=1
    )
    found = to_numpy(layer(np.array([[[5, 5, 2, 2, 0.5, 0.4, 1, 1, 1]]])))
    np.testing.assert_allclose(found["scores"][0], scores, atol=1e-7)


def test_one_anchor_gives_one_box_in_each_declared_form():
    raw = np.zeros((1, 56, 8400), "float32")
    raw[0, :5, 4321] = 320, 320, 100, 200, 0.9
    normalized = raw.copy()
    normalized[:, :4] /= 640
    for found in (
        YoloPoseNMS(17)(raw),
        YoloPoseNMS(17, channels_first=False)(raw.transpose(0, 2, 1)),
        YoloPoseNMS(17, normalized_to=640)(normalized),
    ):
        assert to_numpy(found["num_detections"]) == 1
        np.testing.assert_allclose(to_numpy(found["boxes"])[0, 0], [270, 220, 370, 420])


@pytest.mark.parametrize("passing", [40, 500])
def test_one_image_of_many_anchors_matches_plain_loops_and_has_a_gradient(passing, rng):
    """Each backend has its own way to read a few candidates of one large image."""
    boxes, scores, keypoints = coarse_candidates(rng, 1, 12_000)
    scores[:, rng.permutation(12_000)[passing:]] = 0
    raw, layer = as_yolo(boxes, scores, keypoints), YoloPoseNMS(2, max_detections=20)
    expected = reference_nms(boxes, scores, keypoints, max_detections=20)
    assert_same(layer(raw), expected, 0)
    (gradient,) = gradients(lambda raw: keras.ops.sum(layer(raw)["keypoints"]), raw)
    assert gradient[:, 5:].sum() == gradient.sum() == 6 * expected["num_detections"][0] > 0


@pytest.mark.skipif(BACKEND != "torch", reason="Hooks belong to PyTorch's modules.")
def test_a_modules_hooks_run_at_every_call(rng):
    layer, seen = YoloPoseNMS(2), []
    layer.register_forward_hook(lambda *call: seen.append(call[2]["scores"]))
    raw = keras.ops.convert_to_tensor(as_yolo(*coarse_candidates(rng, 1, 9)))
    found = [layer(raw)["scores"] for _ in range(2)]
    assert [x is y for x, y in zip(seen, found, strict=True)] == [True, True]


def test_leaves_its_input_alone(rng):
    raw = np.ascontiguousarray(as_yolo(*coarse_candidates(rng, 2, 9)))
    before = raw.copy()
    YoloPoseNMS(2)(raw)
    np.testing.assert_array_equal(raw, before)


def test_a_wrong_layout_is_explained():
    with pytest.raises(ValueError, match=r"expects \(B, 56, N\).*Try channels_first=False"):
        YoloPoseNMS(17)(keras.Input((8400, 56)))
    with pytest.raises(ValueError, match=r"17 x 3 for keypoints. Received: \(1, 57, 9\)"):
        YoloPoseNMS(17)(np.zeros((1, 57, 9)))


def test_normalised_boxes_beside_keypoints_in_pixels():
    raw = np.array([0.5, 0.5, 0.25, 0.5, 0.9, 300, 250, 1], "float32").reshape(1, 8, 1)
    layer = YoloPoseNMS(1, normalized_to=(320, 640), normalized="boxes")
    found = to_numpy(YoloPoseNMS.from_config(layer.get_config())(raw))
    assert found["boxes"][0, 0].tolist() == [240, 80, 400, 240]
    assert found["keypoints"][0, 0].tolist() == [[300, 250, 1]]
    with pytest.raises(ValueError, match="needs normalized_to"):
        YoloPoseNMS(1, normalized="boxes")
