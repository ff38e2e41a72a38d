"""What a scan's file states, or fails to state, is honoured or named."""

import gzip
import warnings

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import axis_letters, compose, corners_mm, voxel_spacing
from keras_landmarks.io import Scan, read_scan, read_scan_header, write_scan
from keras_landmarks.io.scan_folders import find_scans, holds_scans
from keras_landmarks.io.scans.read_write import scan_files
from tests.io.test_multi_frame import item
from tests.io.test_multi_frame import write as write_frames
from tests.io.test_scans import FLIP, OBLIQUE, assert_same, itk_affine, tiny
from tests.io.test_slices import dicom_bytes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ARRAY = np.arange(5 * 6 * 7, dtype=np.uint16).reshape(5, 6, 7)
SCAN = Scan(ARRAY, OBLIQUE)


def write_series(folder, **changes):
    folder.mkdir(exist_ok=True)
    for k in range(3):
        (path := folder / f"IM{k}").write_bytes(dicom_bytes(ARRAY[..., k], k))
        (dataset := pydicom.dcmread(path)).update(changes)
        dataset.save_as(path)
    return folder


@pytest.mark.parametrize("name", ["a.hdr", "b.c.img.gz"])
def test_a_nifti_pair_is_one_scan(tmp_path, name):
    nib.save(nib.Nifti1Pair(ARRAY, FLIP @ OBLIQUE), tmp_path / name)
    header, voxels = sorted(tmp_path.iterdir())
    (tmp_path / "sky.hdr").write_text("#?RADIANCE")
    assert find_scans(tmp_path) == [header]
    assert scan_files(header) == scan_files(voxels) == [header, voxels]
    assert_same(read_scan(voxels), SCAN)
    voxels.unlink()
    with pytest.raises(InputError, match=r"\.img is not beside it"):
        read_scan(header)


@pytest.mark.parametrize("name", ["a.hdr", "a.img.gz"])
def test_analyze_needs_its_orientation_stated(tmp_path, name):
    image = nib.AnalyzeImage(ARRAY.astype("i2"), np.diag([-2, 3, 4, 1]))
    # These lie where NIfTI has its codes.
    image.header["orient"], image.header["originator"] = b"\1", b"\1\1\1"
    nib.save(image, path := tmp_path / name)
    with pytest.raises(InputError, match=r"Analyze.*lacks an orientation.*--orientation"):
        read_scan(path)
    assert_same(read_scan(path, orientation="LAS"), Scan(ARRAY, np.diag([2, -3, 4, 1])))


@pytest.mark.parametrize("letters", ["LPS", "RAS", "IRP", "asl"])
def test_an_orientation_is_for_files_that_state_none(tmp_path, letters):
    image = nib.Nifti1Image(ARRAY, None)
    image.header.set_zooms((1, 2, 3))
    nib.save(image, path := tmp_path / "a.nii")
    affine = read_scan_header(path, orientation=letters).affine
    assert "".join(nib.aff2axcodes(FLIP @ affine)) == axis_letters(affine) == letters.upper()
    assert voxel_spacing(affine).tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="three sides"):
        read_scan(path, orientation="LRS")
    write_scan(path, Scan(ARRAY, np.diag([1, -1, 1, 1])))
    with pytest.warns(UserWarning, match="LAS, so --orientation is not applied"):
        assert read_scan(path, orientation=letters).affine[1, 1] == -1


@pytest.mark.parametrize(
    ("suffix", "lines", "warning"),
    [
        (".nrrd", "spacings: 2 2 2", "lacks an orientation"),
        (".nrrd", "space: 3D-left-handed\nspace directions: (1,0,0) (0,1,0) (0,0,1)", "lacks an"),
        (".mha", "ElementSpacing = 2 2 2\nAnatomicalOrientation = LAI", "lacks an orientation"),
        (
            ".mha",
            "ElementSize = 2 2 2\nTransformMatrix = 1 0 0 0 1 0 0 0 1\nAnatomicalOrientation = RPI",
            "contradicts",
        ),
    ],
)
def test_doubtful_sides_are_named(tmp_path, suffix, lines, warning):
    with pytest.warns(UserWarning, match=warning):
        read_scan(tiny(tmp_path, suffix, lines))


@pytest.mark.parametrize("skip", [-1, 352])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "voxels/100% a.nii.gz"])
def test_a_detached_header_over_a_nifti_file(tmp_path, name, skip):
    write_scan(tmp_path / name, SCAN)
    write_scan(header := tmp_path / "a.nrrd", SCAN)
    text = header.read_bytes().split(b"\n\n")[0].decode()
    text = text if name.endswith("gz") else text.replace("gzip", "raw")
    header = header.rename(tmp_path / "a.nhdr")
    header.write_text(f"{text}\nbyte skip: {skip}\ndata file: {name.replace('/', chr(92))}\n")
    assert find_scans(tmp_path) == [header]
    assert scan_files(header) == [header, tmp_path / name]
    assert_same(read_scan(header), SCAN)


def test_too_few_voxels_before_the_end_are_refused(tmp_path):
    (tmp_path / "v.gz").write_bytes(gzip.compress(bytes(7)))
    path = tiny(tmp_path, ".nrrd", "byte skip: -1\ndata file: v.gz")
    path.write_bytes(path.read_bytes().replace(b"raw", b"gzip"))
    with pytest.raises(InputError, match="truncated"):
        read_scan(path, spacing=1)


@pytest.mark.parametrize("kinds", ["RGB-color domain domain", "space space time"])
def test_a_nrrd_axis_that_is_not_space(tmp_path, kinds):
    with pytest.raises(InputError, match="no 3D scan"):
        read_scan(tiny(tmp_path, ".nrrd", f"kinds: {kinds}"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "Siemens mosaic"),
        ({"ConcatenationUID": "1.2.3"}, "concatenation"),
    ],
)
def test_special_dicom_is_refused_as_what_it_is(tmp_path, changes, cause):
    for path in (
        write_series(tmp_path / "a", **changes),
        write_frames(tmp_path / "a.dcm", range(5), **changes),
    ):
        with pytest.raises(InputError, match=cause):
            read_scan(path)


def test_multi_frame_files_in_a_folder(tmp_path):
    (tmp_path / "scout").write_bytes(dicom_bytes(ARRAY[..., 0], 0))
    assert_same(*map(read_scan, [write_frames(tmp_path / "a.dcm", range(5)), tmp_path]))
    second = write_frames(tmp_path / "b.dcm", range(5))
    with pytest.raises(InputError, match=r"multi-frame DICOM files, such as a\.dcm"):
        read_scan(tmp_path)
    second.unlink()
    with pytest.raises(InputError, match="multi-frame"):
        read_scan(write_series(tmp_path))


def test_what_a_series_loses_is_named(tmp_path):
    table = item(LUTDescriptor=[2, 0, 16])
    table["LUTDescriptor"].VR = "US"
    table.add_new("LUTData", "US", [0, 1])
    with pytest.warns(UserWarning, match="modality LUT"):
        read_scan_header(write_series(tmp_path, ModalityLUTSequence=[table]))
    last = pydicom.dcmread(write_series(tmp_path) / "IM2")
    del last.ImagePositionPatient
    last.save_as(tmp_path / "IM2")
    with pytest.warns(UserWarning, match="IM2 does not say where it lies"):
        assert read_scan(tmp_path).shape[2] == 2


@settings(max_examples=60)
@given(
    st.integers(0, 2),
    st.integers(0, 3),
    st.sampled_from([0, 1e-5, 5e-4, 0.02, 0.3, 10]),
    st.sampled_from([(0, 3), (2, 3), (0, 0), (0, 1), (2, 2)]),
)
def test_our_affine_is_itks_or_a_warning_says_so(tmp_path_factory, qform, sform, change, entry):
    shape, other = (200, 200, 4), OBLIQUE.copy()
    other[entry] += change
    image = nib.Nifti1Image(np.zeros(shape, np.uint8), None)
    image.set_qform(FLIP @ OBLIQUE, qform)
    image.set_sform(FLIP @ other, sform)
    nib.save(image, path := tmp_path_factory.getbasetemp() / "forms.nii")
    with warnings.catch_warnings(record=True, action="always") as caught:
        ours = read_scan_header(path).affine
    if not any("Slicer" in str(warning.message) for warning in caught):
        theirs = itk_affine(sitk.ReadImage(path))
        np.testing.assert_allclose(corners_mm(shape, ours), corners_mm(shape, theirs), atol=0.003)
    assert change or not caught or not (qform or sform)


@pytest.mark.parametrize("axis", [0, 2])
def test_forms_of_other_voxel_sizes_name_slicer(tmp_path, axis):
    image = nib.Nifti1Image(ARRAY, None)
    image.set_qform(np.eye(4), 1)
    image.set_sform(np.diag(1 + 0.01 * (np.arange(4) == axis)), 1)
    nib.save(image, path := tmp_path / "a.nii")
    with pytest.warns(UserWarning, match="using the sform.*Slicer takes.*disagree"):
        read_scan_header(path)


@pytest.mark.parametrize("shear", [0.002, 0.5])
def test_a_sheared_scan_is_written_whole_and_nifti_warns(tmp_path, shear):
    scan = Scan(ARRAY, compose(np.array([[1, 0, 0], [0, 1, shear], [0, 0, 2]])))
    with pytest.warns(UserWarning, match=r"a\.nii is sheared, and Slicer"):
        write_scan(tmp_path / "a.nii", scan)
    with pytest.warns(UserWarning, match="sheared. Slicer"):
        assert_same(read_scan(tmp_path / "a.nii"), scan)
    for name in ("a.nrrd", "a.mha"):
        write_scan(tmp_path / name, scan)
        np.testing.assert_allclose(itk_affine(sitk.ReadImage(tmp_path / name)), scan.affine)


@pytest.mark.parametrize(
    ("suffix", "lines", "expected"),
    [
        (".nrrd", "# bare", np.diag([0.1, 0.2, 0.3, 1])),
        (".nrrd", "spacings: nan nan nan", np.diag([0.1, 0.2, 0.3, 1])),
        (".mha", "Offset = 1 2 3", compose(np.diag([0.1, 0.2, 0.3]), [1, 2, 3])),
        (".mha", "TransformMatrix = -1 0 0 0 1 0 0 0 1", np.diag([-0.1, 0.2, 0.3, 1])),
    ],
)
def test_spacing_is_for_files_that_state_none(tmp_path, suffix, lines, expected):
    path = tiny(tmp_path, suffix, lines)
    np.testing.assert_allclose(read_scan(path, spacing=(0.1, 0.2, 0.3)).affine, expected)
    with pytest.warns(UserWarning, match="no voxel size.*--spacing"):
        assert voxel_spacing(read_scan(path).affine).tolist() == [1, 1, 1]
    write_scan(path, SCAN)
    with pytest.warns(UserWarning, match="--spacing is not applied"):
        assert_same(read_scan(path, spacing=0.1), SCAN)


def write_imagej(path, pixel=20, array=ARRAY.T, colormap=None, **stated):
    options = {"resolution": (1 / pixel,) * 2, "metadata": {"axes": "ZYX", **stated}}
    tifffile.imwrite(path, array, imagej=True, colormap=colormap, **options)
    return path


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"spacing": 40, "unit": "um"}, [0.02, 0.02, 0.04]),
        ({"spacing": 40, "unit": "\\u00B5m"}, [0.02, 0.02, 0.04]),
        ({"spacing": 0.5, "unit": "nm", "zunit": "micron"}, [2e-5, 2e-5, 5e-4]),
        ({"pixel": 1, "unit": "mm"}, [1, 1, 1]),
    ],
)
def test_imagej_states_a_voxel_size(tmp_path, stated, expected):
    path = write_imagej(tmp_path / "a.tif", **stated)
    np.testing.assert_allclose(read_scan(path).affine, np.diag([*expected, 1]))
    with pytest.warns(UserWarning, match="--spacing are used instead"):
        assert read_scan(path, spacing=3).affine[0, 0] == 3


@pytest.mark.parametrize("stated", [{}, {"unit": "um"}, {"spacing": 2, "unit": "pixel"}])
def test_half_a_calibration_is_not_guessed_at(tmp_path, stated):
    with pytest.raises(InputError, match=r"no voxel size.*--spacing"):
        read_scan(write_imagej(tmp_path / "a.tif", **stated))


def test_imagej_keeps_its_values_under_a_palette_and_its_origin_is_named(tmp_path, rng):
    table = rng.integers(0, 256, (3, 256), np.uint16) << 8
    path = write_imagej(tmp_path / "a.tif", array=ARRAY.T.astype("u1"), colormap=table, xorigin=3)
    with pytest.warns(UserWarning, match="origin set in ImageJ"):
        np.testing.assert_array_equal(read_scan(path, spacing=1).array, ARRAY)


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
@pytest.mark.parametrize(("axes", "held"), [("CYX", "4 channels"), ("TYX", "4 time points")])
def test_channels_and_times_are_not_slices(tmp_path, flavour, axes, held):
    options = {"photometric": "minisblack", "metadata": {"axes": axes}, **flavour}
    tifffile.imwrite(path := tmp_path / "a.tif", ARRAY[:4], **options)
    assert (find_scans(tmp_path), holds_scans(tmp_path)) == ([], False)
    with pytest.raises(InputError, match=f"{held}, which are not slices"):
        read_scan(path, spacing=1)


def test_many_grey_channels_are_slices_only_on_request(tmp_path):
    pages, grey = np.zeros((12, 5, 6), "u1"), {"mode": "grayscale"}
    tifffile.imwrite(path := tmp_path / "a.tif", pages, imagej=True, metadata=grey)
    assert not holds_scans(tmp_path)
    with pytest.warns(UserWarning, match="12 channels. They are taken as slices"):
        assert read_scan(path, spacing=1).shape == (6, 5, 12)
    (tmp_path / "a.fcsv").touch()
    assert holds_scans(tmp_path)
