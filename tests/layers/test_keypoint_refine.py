import numpy as np

from keras_landmarks.layers._keypoint_refine import KeypointRefine
from tests.backends import to_numpy
from tests.layer_check import check_layer


def case(rng, batch, height, width):
    keypoints = rng.uniform(-6, 4 * max(height, width) + 6, (batch, 4, 3, 3)).astype("f")
    classes = np.tile(np.int32([0, 1, 0, -1]), (batch, 1))
    keypoints[:, -1] = 0
    heatmaps = rng.random((batch, height, width, 3)).astype("f") ** 8 * 20
    return {"keypoints": keypoints, "classes": classes}, heatmaps


def reference(point, heatmap, stride=4, bandwidth=1.5):
    start = point[::-1] / stride - 0.5
    cells = np.argwhere(np.ones_like(heatmap))
    cells = cells[(np.abs(cells - np.floor(start + 0.5)) <= 3).all(axis=1)]
    moved = start
    for _ in range(2):
        weights = heatmap[*cells.T] * np.exp(-np.square(cells - moved).sum(1) / 2 / bandwidth**2)
        moved = (weights @ cells + start) / (weights.sum() + 1)
    return (moved[::-1] + 0.5) * stride


def test_passes_the_layer_check_and_matches_numpy(tmp_path, rng):
    cases = [case(rng, 2, 9, 6), case(rng, 1, 5, 11)]
    run = check_layer(lambda: KeypointRefine(stride=4), cases, tmp_path)
    detections, heatmaps = cases[0]
    expected = detections["keypoints"].copy()
    for image, row, keypoint in np.ndindex(2, 3, 3):
        point = expected[image, row, keypoint, :2]
        point[:] = reference(point, heatmaps[image, ..., keypoint])
    for name, outputs in run(*cases[0]).items():
        np.testing.assert_allclose(outputs["keypoints"], expected, atol=1e-3, err_msg=name)


def test_a_confidence_is_capped_by_the_votes_around_its_keypoint(rng):
    detections, heatmaps = case(rng, 1, 9, 9)
    detections["keypoints"][0, 0], detections["classes"][0, 0] = (18, 18, 0.8), 0
    heatmaps[:] = 0
    heatmaps[0, 4, 4] = (0, 5, 50)
    found = KeypointRefine(stride=4, half_mass=5)(detections, heatmaps)["keypoints"]
    np.testing.assert_allclose(to_numpy(found)[0, 0, :, 2], [0, 0.5, 0.8], atol=1e-5)
