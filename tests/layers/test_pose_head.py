import numpy as np

from keras_landmarks.layers._pose_head import PoseHead
from tests.backends import to_numpy
from tests.layer_check import check_layer


def test_passes_the_layer_check(tmp_path, rng):
    cases = [(rng.normal(size=shape).astype("f"),) for shape in [(2, 3, 5, 4), (1, 4, 2, 4)]]
    check_layer(lambda: PoseHead(5, num_classes=2), cases, tmp_path)


def test_blank_features_give_typical_objects_on_the_cells_centres():
    outputs = to_numpy(PoseHead(2, stride=8, object_size=20)(np.zeros((1, 2, 3, 4), "f")))
    centres = np.array([[x, y] for y in (4, 12) for x in (4, 12, 20)])
    np.testing.assert_allclose(outputs["boxes"][0], np.hstack([centres - 10, centres + 10]))
    np.testing.assert_allclose(outputs["keypoints"][0, :, 1, :2], centres)
