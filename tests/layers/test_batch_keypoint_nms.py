import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_landmarks.layers import BatchKeypointNMS
from tests.backends import BACKEND, compiled, gradients, to_numpy
from tests.layer_check import assert_same, check_layer, every_runtime
from tests.nms_reference import coarse_candidates, reference_nms

THRESHOLDS = ("iou_threshold", "score_threshold")
DISJOINT = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]
#: XLA compiles for each shape, so its cases are padded to this many images and anchors.
PADDED = (4, 60)


def padded(arrays):
    """The new anchors have scores of NaN, which make no candidate."""
    batch, count = arrays["boxes"].shape[:2]
    result = {name: np.resize(arrays[name], PADDED[0]) for name in THRESHOLDS}
    for name in ("boxes", "scores", "keypoints"):
        shape = (PADDED[0], max(count, PADDED[1]), *arrays[name].shape[2:])
        result[name] = np.full(shape, np.nan, "float32")
        result[name][:batch, :count] = arrays[name]
    return result


def everywhere(folder, num_classes, num_keypoints, **options):
    """`run(boxes, scores, keypoints, thresholds)` gives what every runtime gives alike."""
    layer = BatchKeypointNMS(**options)
    shapes = {"boxes": (None, 4), "scores": (None, num_classes)}
    shapes |= {"keypoints": (None, num_keypoints, 3), **dict.fromkeys(THRESHOLDS, ())}
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    runtimes = every_runtime(keras.Model(inputs, layer(**inputs)), folder)
    under_xla = compiled(lambda arrays: layer(**arrays))

    def run(boxes, scores, keypoints=None, iou_threshold=0.5, score_threshold=0.25):
        if keypoints is None:
            keypoints = np.ones((*np.shape(boxes)[:2], num_keypoints, 3))
        scores = np.reshape(scores, (*np.shape(boxes)[:2], num_classes))
        values = boxes, scores, keypoints, np.ravel(iou_threshold), np.ravel(score_threshold)
        arrays = dict(zip(shapes, map(np.float32, values), strict=True))
        arrays = padded(arrays) if BACKEND == "jax" else arrays
        found = to_numpy(layer(**arrays))
        for name, runtime in runtimes.items():
            assert_same(runtime(arrays), found, atol=0, where=name)
        for image in range(len(boxes)):
            alone = layer(**{name: x[image % len(x)][None] for name, x in arrays.items()})
            assert_same(alone, {name: x[image][None] for name, x in found.items()}, 0, "alone")
        found = {name: x[: len(boxes)] for name, x in found.items()}
        if BACKEND == "tensorflow":
            by_xla = to_numpy(under_xla(padded(arrays)))
            assert_same({name: x[: len(boxes)] for name, x in by_xla.items()}, found, 0, "XLA")
        return found

    return run


@pytest.fixture(scope="module")
def one_class(tmp_path_factory):
    return everywhere(tmp_path_factory.mktemp("nms"), 1, 5)


@pytest.fixture(scope="module")
def three_classes(tmp_path_factory):
    return everywhere(tmp_path_factory.mktemp("nms"), 3, 2, max_detections=6, classes=[0, 2])


@pytest.fixture(scope="module")
def by_oks(tmp_path_factory):
    options = {"metric": "oks", "sigmas": [0.05, 0.2], "class_agnostic": True}
    return everywhere(tmp_path_factory.mktemp("nms"), 2, 2, **options)


def test_shared_check(rng, tmp_path):
    cases = [coarse_candidates(rng, 2, 30, 3), coarse_candidates(rng, 1, 4, 3)]
    check_layer(lambda: BatchKeypointNMS(max_detections=8), cases, tmp_path, half_atol=0)


@given(
    seed=st.integers(0, 999),
    batch=st.integers(1, 4),
    count=st.integers(0, 60),
    iou_threshold=st.sampled_from([0, 0.2, 0.3, 0.5, 1]),
    score_threshold=st.sampled_from([-1, 0, 0.25, 0.875, 1]),
)
def test_every_runtime_matches_plain_loops(
    one_class, three_classes, by_oks, seed, batch, count, iou_threshold, score_threshold
):
    rng = np.random.default_rng(seed)
    limits = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
    case = coarse_candidates(rng, batch, count, 1, 5)
    assert_same(one_class(*case, **limits), reference_nms(*case, **limits), 0)

    case = coarse_candidates(rng, batch, count, 3)
    expected = reference_nms(*case, **limits, max_detections=6, classes=[0, 2])
    assert_same(three_classes(*case, **limits), expected, 0)

    # Where a tiny OKS rounds to zero depends on the precision.
    limits["iou_threshold"] = max(iou_threshold, 0.01)
    case = coarse_candidates(rng, batch, count, 2)
    expected = reference_nms(*case, **limits, metric="oks", sigmas=[0.05, 0.2], class_agnostic=True)
    assert_same(by_oks(*case, **limits), expected, 0)


def test_a_suppressed_box_suppresses_nothing(one_class):
    found = one_class([[[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]], [0.9, 0.8, 0.7])
    assert found["num_detections"] == 2
    assert found["boxes"][0, :2, 0].tolist() == [0, 6]


def test_thresholds_are_strict_and_ties_go_to_the_lower_index(one_class):
    boxes = [[[0, 0, 10, 5], [0, 0, 10, 10], [0, 0, 10, 6], [50, 0, 60, 10]]]
    found = one_class(boxes, [0.5, 0.5, 0.5, 0.25])
    assert found["boxes"][0, :3, 3].tolist() == [5, 10, 0]


def test_the_cap_is_for_each_image():
    scores, keypoints = np.full((2, 3, 1), 0.9), np.ones((2, 3, 1, 3))
    found = to_numpy(
        BatchKeypointNMS(max_detections=2)(np.array([DISJOINT] * 2), scores, keypoints)
    )
    assert found["num_detections"].tolist() == [2, 2]


def test_images_never_suppress_each_other(one_class, by_oks):
    scores = np.array([[0.9, 0.8, 0], [0, 0, 0], [0, 0.7, 0], [0.9, 0.8, 0]])
    assert one_class([DISJOINT] * 4, scores)["num_detections"].tolist() == [2, 0, 1, 2]
    keypoints = np.broadcast_to(np.reshape([0, 20, 40], (3, 1, 1)), (4, 3, 2, 3))
    agnostic = by_oks([DISJOINT] * 4, np.dstack([scores, scores / 2]), keypoints)
    assert agnostic["num_detections"].tolist() == [2, 0, 1, 2]


def test_each_image_may_have_its_own_thresholds(one_class):
    boxes, scores = [[[0, 0, 10, 10], [3, 0, 13, 10]]] * 3, [[0.9, 0.5]] * 3
    found = one_class(boxes, scores, iou_threshold=[0.5, 0.6, 0.6], score_threshold=[0, 0, 0.6])
    assert found["num_detections"].tolist() == [1, 2, 1]


def test_the_class_filter_applies_after_the_best_class_is_chosen(three_classes):
    found = three_classes([DISJOINT], [[0.8, 0.9, 0], [0, 0.5, 0.6], [0.5, 0.5, 0.5]])
    assert found["classes"][0, :3].tolist() == [2, 0, -1]


def as_graph(function):
    import tensorflow as tf

    return tf.function(function)


@pytest.mark.parametrize("origin", [0, -1000])
@pytest.mark.parametrize(
    "trace",
    [lambda layer: layer, pytest.param(as_graph, marks=pytest.mark.tensorflow)],
    ids=["eager", "graph"],
)
def test_mixed_precision_does_not_reach_the_boxes(origin, trace):
    boxes, scores = np.zeros((8, 2, 4), "float32"), np.zeros((8, 2, 80), "float32")
    boxes[7] = np.array([[0, 0, 400, 400], [10, 10, 410, 410]]) + origin + 0.0625
    scores[7, :, 79] = 0.9, 0.8
    layer = trace(BatchKeypointNMS(dtype="mixed_float16"))
    found = to_numpy(layer(boxes, scores.astype("float16"), np.zeros((8, 2, 1, 3), "float16")))
    assert found["num_detections"].tolist() == [0] * 7 + [1]
    assert found["classes"][7, 0] == 79
    np.testing.assert_array_equal(found["boxes"][7, 0], boxes[7, 0])


@pytest.mark.parametrize(("threshold", "count"), [(0.6064, 1), (0.6066, 2)])
def test_oks_of_ten_pixels_at_area_10000(by_oks, threshold, count):
    # The areas average 10,000, and the second keypoint's sigma and error are four times as large.
    boxes = [[[0, 0, 100, 50], [0, 0, 100, 150]]]
    keypoints = [[[[0, 0, 1], [0, 0, 1]], [[6, 8, 0], [0, 40, 1]]]]
    assert by_oks(boxes, [[0.9, 0], [0, 0.8]], keypoints, threshold)["num_detections"] == count


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
def test_values_that_are_not_finite_go_nowhere(one_class, three_classes, by_oks, bad):
    for run, shape in [(one_class, (1, 5)), (three_classes, (3, 2)), (by_oks, (2, 2))]:
        boxes = np.array([[*DISJOINT, DISJOINT[2]]] * 2, float)
        scores, keypoints = np.zeros((2, 4, shape[0])), np.ones((2, 4, shape[1], 3))
        scores[..., 0] = 0.9, 0.8, 0.7, 0.6
        boxes[:, 0, 2] = scores[:, 1] = keypoints[:, 2, 0, 1] = boxes[1] = bad
        keypoints[:, 3] = keypoints[:, 2]
        found = run(boxes, scores, keypoints)
        assert all(np.isfinite(values).all() for values in found.values())
        assert found["num_detections"].tolist() == [1, 0]
        assert found["keypoints"][0, 0, :2].tolist() == [[0, 0, 0], [1, 1, 1]]


def test_keeps_what_opencv_keeps(one_class, shared_data):
    def split(faces):
        corner, size, points, scores = np.split(faces, [2, 4, 14], axis=-1)
        points = np.insert(points.reshape(*faces.shape[:-1], 5, 2), 2, 1, axis=-1)
        return np.concatenate([corner, corner + size], -1), scores[..., 0], points

    with np.load(shared_data / "face_candidates" / "candidates.npz") as file:
        found = one_class(*split(file["candidates"]), iou_threshold=0.3, score_threshold=0.3)
        kept = [file[f"kept_{image}"] for image in range(4)]
    assert found["num_detections"].tolist() == [len(faces) for faces in kept]
    for image, faces in enumerate(kept):
        for name, values in zip(("boxes", "scores", "keypoints"), split(faces), strict=True):
            # OpenCV decoded its rows itself, so their last bit may differ.
            np.testing.assert_allclose(found[name][image, : len(faces)], values, rtol=1e-6)


def test_is_exact_when_every_candidate_passes(rng):
    corner = rng.uniform(0, 600, (2, 8400, 2))
    boxes = np.dstack([corner, corner + rng.uniform(100, 200, corner.shape)])
    case = [
        np.float32(x) for x in (boxes, rng.uniform(0.5, 1, (2, 8400, 1)), np.ones((2, 8400, 1, 3)))
    ]
    assert_same(BatchKeypointNMS()(*case), reference_nms(*case), 0)


def test_is_exact_at_the_edges_of_every_compiled_width(rng):
    """The same compiled code gets 64, 512, 2048 or all 4100 columns, one of which is padding."""
    options = {"iou_threshold": 0.2, "max_detections": 70}
    layer = compiled(BatchKeypointNMS(**options))
    for count in (0, 32, 33, 63, 64, 511, 512, 2047, 2048, 4100):
        boxes, scores, keypoints = coarse_candidates(rng, 2, 4100, 1, 1)
        # Few candidates lie apart, so that each is a detection. Many lie on top of each other.
        boxes += 20 * (np.arange(4100) % (4100 if count < 64 else 3))[:, None]
        scores = np.maximum(scores, 0.375)
        for image, passing in enumerate((count // 3, count)):
            scores[image, rng.permutation(4100)[passing:]] = 0
        # The last candidate is the one that a shortlist too narrow by one would lose.
        scores[1, np.flatnonzero(scores[1])[-1:]] = 2
        case = boxes, scores, keypoints
        assert_same(layer(*case), reference_nms(*case, **options), 0, f"{count} candidates")


def test_keras_compiles_it_for_a_last_batch_of_another_size(rng):
    case = coarse_candidates(rng, 5, 20, 2)
    inputs = [keras.Input((None, *x.shape[2:])) for x in case]
    model = keras.Model(inputs, BatchKeypointNMS(max_detections=8)(*inputs))
    model.compile(jit_compile=True)
    assert model.jit_compile
    expected = reference_nms(*case, max_detections=8)
    assert_same(model.predict(case, batch_size=3, verbose=0), expected, 0)


@pytest.mark.parametrize("trace", [lambda layer: layer, compiled], ids=["eager", "compiled"])
def test_an_empty_batch_gives_empty_results(rng, trace):
    found = trace(BatchKeypointNMS(max_detections=8))(*coarse_candidates(rng, 0, 5, 2))
    assert [tuple(found[name].shape) for name in ("boxes", "num_detections")] == [(0, 8, 4), (0,)]


@pytest.mark.tensorflow
def test_tensorflows_kernel_passes_the_trial():
    """Were it to fail, a lone image would still be right, but slow."""
    from keras_landmarks._backend.tensorflow.nms import _kernel_is_exact

    assert _kernel_is_exact(keras.ops.zeros((1, 1)))


@pytest.mark.tensorflow
def test_a_new_count_of_candidates_traces_nothing(rng):
    layer = BatchKeypointNMS()
    traced = as_graph(lambda case, limits: layer(*case, score_threshold=limits))
    for lowest in (0, 0.5, 1):
        case, limits = coarse_candidates(rng, 9, 20), np.linspace(lowest, 1, 9, dtype="float32")
        assert_same(traced(case, limits), layer(*case, score_threshold=limits), 0)
    assert traced.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("trace", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_gradients_reach_the_survivors_alone(trace):
    layer = BatchKeypointNMS()

    def total(*inputs):
        found = layer(*inputs)
        return sum(keras.ops.sum(found[name]) for name in ("boxes", "scores", "keypoints"))

    boxes = np.array([[*DISJOINT, DISJOINT[1]]] * 2, "float32")
    scores = np.array([[0.9, 0.8, 0.1, 0.7], [0, 0.7, 0.9, 0.8]], "float32")[..., None]
    kept = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    for gradient in gradients(trace(total), boxes, scores, np.ones((2, 4, 1, 3), "float32")):
        assert (gradient.reshape(2, 4, -1) == kept[..., None]).all()


@pytest.mark.tensorflow
def test_predict_and_kerass_own_export_need_no_xla(rng, tmp_path):
    import tensorflow as tf

    from keras_landmarks._export.formats import FORMATS

    case = coarse_candidates(rng, 3, 20)
    inputs = [keras.Input(x.shape[1:], name=name) for name, x in zip("abc", case, strict=True)]
    model = keras.Model(inputs, BatchKeypointNMS()(*inputs))
    assert_same(model.predict(case, batch_size=2, verbose=0), reference_nms(*case), 0)
    model.export(tmp_path / "plain", verbose=False)
    assert b"_XlaMustCompile" not in (tmp_path / "plain" / "saved_model.pb").read_bytes()
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path / "plain"), ["serving_default"]
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    (tmp_path / "plain.tflite").write_bytes(converter.convert())
    for runtime in (
        FORMATS["saved_model"].open(tmp_path / "plain"),
        FORMATS["tflite"].open(tmp_path / "plain.tflite"),
    ):
        assert_same(runtime(dict(zip("abc", case, strict=True))), reference_nms(*case), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iou_threshold": 45}, "between 0 and 1. Received: 45"),
        ({"score_threshold": np.nan}, "must be a number"),
        ({"max_detections": 0}, "positive. Received: 0"),
        ({"metric": "giou"}, "giou"),
        ({"metric": "oks"}, "needs sigmas"),
        ({"metric": "oks", "sigmas": [0.1, 0]}, "positive numbers"),
        ({"metric": "oks", "sigmas": [0.1]}, "each of the 2 keypoints"),
        ({"classes": [1]}, "numbered 0 to 0"),
    ],
)
def test_refuses_bad_options(options, message, rng):
    with pytest.raises(ValueError, match=message):
        BatchKeypointNMS(**options)(*coarse_candidates(rng, 1, 3))


def test_refuses_shapes_that_disagree(rng):
    boxes, scores, keypoints = coarse_candidates(rng, 1, 3)
    for case in [(boxes, scores[..., 0], keypoints), (boxes[:, :2], scores, keypoints)]:
        with pytest.raises(ValueError, match=r"Received: \(1, "):
            BatchKeypointNMS()(*case)
