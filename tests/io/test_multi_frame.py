"""Enhanced DICOM: one file whose frames each state their own place."""

import numpy as np
import pytest
from pydicom import Dataset, uid

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io import read_scan

#: Columns 0.5 mm apart and rows 0.8 mm, with a tilted gantry.
TILTED = compose(np.array([[0.5, 0, 0], [0, 0.64, 0], [0, 0.48, 2]]), [-10, 20, 30])
ARRAY = np.random.default_rng(0).integers(-500, 3000, (8, 6, 5)).astype(np.int16)


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def write(path, order, *, slopes=(1,) * 5, compress=False, **changes):
    frames = [
        item(
            PlanePositionSequence=[
                item(ImagePositionPatient=(TILTED @ [0, 0, k, 1])[:3].round(4).tolist())
            ],
            PixelValueTransformationSequence=[item(RescaleSlope=slopes[k], RescaleIntercept=-1024)],
        )
        for k in order
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])],
        PixelMeasuresSequence=[item(PixelSpacing=[0.8, 0.5], SliceThickness=3)],
    )
    dataset = item(
        SOPClassUID=uid.EnhancedCTImageStorage,
        SOPInstanceUID="1.2.3",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )
    dataset.set_pixel_data(ARRAY.T[list(order)], "MONOCHROME2", 16)
    if compress:
        dataset.compress(uid.RLELossless)
    dataset.update(changes)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0), (0, 2, 4, 1, 3)])
def test_frames_are_placed_by_position(tmp_path, order, compress):
    scan = read_scan(write(tmp_path / "a.dcm", order, compress=compress))
    step = 1 if order[0] == 0 else -1
    np.testing.assert_array_equal(scan.array, ARRAY[..., ::step] - 1024)
    expected = TILTED @ compose(np.diag([1, 1, step]), [0, 0, order[0]])
    np.testing.assert_allclose(scan.affine, expected, atol=1e-9)


def test_each_frame_has_its_own_rescaling(tmp_path):
    slopes = [1, 0.5, 2, 0.25, 4]
    scan = read_scan(write(tmp_path / "a.dcm", (0, 2, 4, 1, 3), slopes=slopes))
    np.testing.assert_array_equal(scan.array, ARRAY * slopes - 1024)
    with pytest.raises(InputError, match="rescales each frame differently"):
        read_scan(write(tmp_path / "b.dcm", range(5), slopes=slopes, compress=True))


@pytest.mark.parametrize(
    ("order", "cause"),
    [((0, 1, 0, 1), "frame 1 and frame 3 lie at the same place"), ((0, 1, 2, 4), "missing")],
)
def test_echoes_and_gaps_are_refused(tmp_path, order, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(write(tmp_path / "a.dcm", order))


def test_frames_without_a_place_warn(tmp_path):
    path = write(tmp_path / "a.dcm", range(5), PerFrameFunctionalGroupsSequence=[])
    with pytest.warns(UserWarning, match="does not say where each frame lies"):
        assert read_scan(path).shape == ARRAY.shape


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_cut_anywhere_is_refused(tmp_path, compress):
    content = (path := write(tmp_path / "a.dcm", range(5), compress=compress)).read_bytes()
    for size in [*range(132, len(content), 31), *range(len(content) - 10, len(content))]:
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"a\.dcm is truncated"):
            read_scan(path)
