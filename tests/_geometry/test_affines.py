import numpy as np

from keras_landmarks._geometry.affines import (
    best_fit,
    compose,
    depth_inside_mm,
    index_to_mm,
    mm_to_index,
)


def test_indices_and_millimetres_undo_each_other(rng):
    affine, indices = compose(rng.normal(size=(3, 3)), [1, 2, 3]), rng.normal(size=(4, 5, 3))
    np.testing.assert_allclose(mm_to_index(index_to_mm(indices, affine), affine), indices)


def test_depth_is_measured_from_the_outer_face_of_the_last_voxel():
    points = [[0, 2, 8], [-1.25, 2, 8], [2, 2, 21]]
    depths = depth_inside_mm(points, (10, 10, 10), np.diag([0.5, 1, 2, 1]))
    np.testing.assert_allclose(depths, [0.25, -1, -2])


def test_best_fit_recovers_a_pose_past_missing_points_and_never_mirrors(rng):
    alignment = compose(2 * np.array([[0, -1, 0], [0.6, 0, -0.8], [0.8, 0, 0.6]]), [1, 2, 3])
    source = rng.normal(size=(6, 3))
    target = index_to_mm(source, alignment)
    target[2] = np.nan
    np.testing.assert_allclose(best_fit(source, target, scale=True), alignment, atol=1e-12)
    np.testing.assert_allclose(np.linalg.det(best_fit(source, -source)), 1)
