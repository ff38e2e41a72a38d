import numpy as np
import pytest

from keras_landmarks._geometry.affines import compose, index_to_mm
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops import scan_crops
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scan_crops import coarse_crops, fine_crops
from keras_landmarks._ops.scans import Volume
from tests.backends import to_numpy

SHAPE = np.array([[-9, 0, 0], [9, 0, 0], [0, 12, 0], [0, -3, 10]], float)
ANATOMY = Anatomy(
    names=["left", "right", "front", "top"],
    mean_shape=SHAPE,
    shape_spread_mm=1,
    coarse_spacing_mm=1.5,
    fine_spacing_mm=0.5,
    mirror=[1, 0, 2, 3],
)
PLAIN = SearchAugmentation(intensity=0, noise=0, fine_decoys=0)


def specimen():
    """A spot on each landmark, in a rotated scan of uneven voxels. Only "left" is brighter."""
    affine = compose([[0, 0.9, 0], [-1, 0, 0], [0, 0, 1.2]], (-20, 25, -24))
    points = SHAPE[:, [1, 2, 0]] + (1, 2, 0.5)
    positions = index_to_mm(np.stack(np.indices((46, 48, 40)), -1), affine)
    spots = np.exp(-np.sum((positions[..., None, :] - points) ** 2, -1) / 12) @ [3, 1, 1, 1]
    return Volume(floats(spots), floats(affine)), floats(points)


def brightness(crop, point):
    return np.expm1(crop[(*np.round(point).astype(int), 0)]) / 2


def test_fine_labels_lie_on_their_spots_and_a_mirror_swaps_partners():
    crops = fine_crops(*specimen(), 60, ANATOMY, PLAIN, Draws(0))
    seen = {landmark: set() for landmark in range(4)}
    for crop, landmark, (point,) in zip(*map(to_numpy, crops.values()), strict=True):
        if np.all(np.abs(point - 11.5) < 8):
            seen[landmark].add(round(brightness(crop, point)))
    # Zero is a spot beyond a simulated edge of the scan.
    assert [values - {0} for values in seen.values()] == [{1, 3}, {1, 3}, {1}, {1}]


@pytest.mark.parametrize("has_edges", [False, True])
def test_coarse_labels_keep_their_handedness_and_their_spots(has_edges, monkeypatch):
    if not has_edges:
        monkeypatch.setattr(scan_crops, "_field_of_view", lambda *_: 1.0)
    crops = coarse_crops(*specimen(), 40, ANATOMY, PLAIN, Draws(0))
    on_spot = []
    for crop, points in zip(*map(to_numpy, crops.values()), strict=True):
        if np.all((points > 0) & (points < 31)):
            assert np.linalg.det(points[1:] - points[0]) * np.linalg.det(SHAPE[1:] - SHAPE[0]) > 0
            on_spot += [brightness(crop, point) > 0.7 for point in points]
    assert len(on_spot) > 80
    # About one in eight lies beyond a simulated edge of the scan.
    assert 0.7 < np.mean(on_spot) < 1 if has_edges else all(on_spot)
