"""Key by key, our affine is ITK's or a warning says otherwise, and stated values are honoured."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from keras_landmarks._geometry.affines import voxel_spacing
from keras_landmarks.io import read_scan
from keras_landmarks.io.scans.read_write import open_scan
from tests.io.test_scan_statements import ARRAY, write_imagej
from tests.io.test_scans import assert_same, itk_affine, tiny

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SIZED = "ElementSpacing = 2 3 4\n"
ROTATED = "space directions: (0,2,0) (-3,0,0) (0,0,4)\n"


def header(folder, lines):
    """Of a MetaImage or a NRRD file, as the lines are."""
    if " = " not in lines:
        return tiny(folder, ".nrrd", lines)
    path = tiny(folder, ".mha", lines)
    path.write_bytes(b"NDims = 3\n" + path.read_bytes())
    return path


@pytest.mark.parametrize(
    "lines",
    [
        "ElementSize = 2 3 4",
        "ElementSpacing = -2 3 4\nElementSize = 1 1 1",
        SIZED + "ElementMax = 9\nElementNBits = 4\nModality = MET_MOD_CT",
        SIZED + "ImagePosition = 1 2 3",
        SIZED + "Position = 1 2 3\nOrientation = 0 1 0 -1 0 0 0 0 1",
        SIZED + "CenterOfRotation = 1 2 3\nRotation = 0 1 0 -1 0 0 0 0 1",
        "spacings: -2 3 4\naxis mins: 1 2 3\naxis maxs: 50 50 50",
        "spacings: 2 3 4\naxis mins: 1 2 3\ncenters: node cell node\nthicknesses: 9 9 9",
        f"space dimension: 3\n{ROTATED}space origin: (1,2,3)",
        f"space: RAS\n{ROTATED}space origin: (1,2,3)\nold min: 0\nold max: 3\nsample units: HU",
        f"space: scanner-xyz\n{ROTATED}measurement frame: (0,1,0) (1,0,0) (0,0,1)",
        f"space: RAS\n{ROTATED}space origin: (nan,nan,nan)",
    ],
)
def test_a_header_lies_as_in_itk(tmp_path, lines):
    path = header(tmp_path, lines)
    np.testing.assert_allclose(open_scan(path, None).affine, itk_affine(sitk.ReadImage(path)))


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("elementspacing = 2 3 4", "Slicer"),
        (SIZED + "OFFSET = 1 2 3", "Slicer"),
        (SIZED + "DistanceUnits = um", "Slicer"),
        ("axis mins: 1 2 3\naxis maxs: 5 8 11", "Slicer"),
        ("axis mins: 0 0 0\naxis maxs: 2 3 4\ncenters: node node node", "Slicer"),
        (SIZED + "ElementOrigin = 1 2 3", "ElementOrigin, which is ignored"),
        (SIZED + "ElementDirection = 0 1 0 -1 0 0 0 0 1", "ElementDirection, which is ignored"),
    ],
)
def test_what_itk_passes_over_is_named(tmp_path, lines, warning):
    with pytest.warns(UserWarning, match=warning):
        steps = voxel_spacing(open_scan(header(tmp_path, lines), None).affine)
    np.testing.assert_allclose(steps / steps[0], [1, 1.5, 2])


@pytest.mark.parametrize(
    "lines",
    [
        "space: RAS\nspace directions: none none none",
        'spacings: 1 1 1\nunits: "pixel" "pixel" "pixel"',
        f'space dimension: 3\n{ROTATED}space units: "Pixels" "Pixels" "Pixels"',
    ],
)
def test_other_ways_to_state_no_voxel_size(tmp_path, lines):
    scan = read_scan(header(tmp_path, lines), spacing=0.5)
    assert voxel_spacing(scan.affine).tolist() == [0.5] * 3


@pytest.mark.parametrize("lines", [SIZED, f"space: RAS\n{ROTATED}"])
def test_a_header_that_was_saved_with_a_byte_order_mark(tmp_path, lines):
    clean = read_scan(path := header(tmp_path, lines.strip()))
    path.write_bytes("\N{BOM}".encode() + path.read_bytes())
    assert_same(read_scan(path), clean)


@pytest.mark.parametrize("unit", ["micron", "meter"])
@pytest.mark.parametrize("codes", [(1, 0), (0, 1), (0, 0)])
def test_the_unit_of_nifti_counts_as_in_itk(tmp_path, unit, codes):
    image = nib.Nifti1Image(ARRAY, None)
    for setter, code in zip((image.set_qform, image.set_sform), codes, strict=True):
        setter(np.array([[0, -3, 0, 5], [2, 0, 0, 6], [0, 0, 4, 7], [0, 0, 0, 1]]), code)
    image.header.set_xyzt_units(unit)
    nib.save(image, path := tmp_path / "a.nii")
    theirs = itk_affine(sitk.ReadImage(path))
    np.testing.assert_allclose(open_scan(path, None).affine, theirs, atol=1e-6 * theirs.max())


def test_the_unit_of_analyze(tmp_path):
    def voxel(unit):
        image = nib.AnalyzeImage(ARRAY.astype("i2"), np.diag([20, 20, 20, 1]))
        image.header["vox_units"] = unit
        nib.save(image, tmp_path / "a.hdr")
        return read_scan(tmp_path / "a.hdr", orientation="LPS").affine[0, 0]

    assert voxel(b"mm") == voxel(b"\7x") == 20
    with pytest.warns(UserWarning, match="measured in um"):
        assert voxel(b"um.") == pytest.approx(0.02)


@pytest.mark.parametrize(("intercept", "slope"), [(-32768.0, 1.0), (5.0, -0.5)])
def test_imagej_rescales_its_values_by_a_line(tmp_path, intercept, slope):
    line = {"cf": 0, "c0": intercept, "c1": slope, "vunit": "Gray Value"}
    (folder := tmp_path / "slices").mkdir()
    for k, page in enumerate(ARRAY.T):
        write_imagej(folder / f"{k}.tif", array=page[None], **line)
    for path in (folder, write_imagej(tmp_path / "a.tif", **line)):
        np.testing.assert_array_equal(read_scan(path, spacing=1).array, ARRAY * slope + intercept)
    with pytest.warns(UserWarning, match="calibration curve"):
        read_scan(write_imagej(tmp_path / "a.tif", **line | {"cf": 4}), spacing=1)


def test_a_voxel_size_follows_the_orientation_of_the_pages(tmp_path):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 1000, "PhysicalSizeY": 2000, "PhysicalSizeZ": 3000}
    tags = [(274, "H", 1, 6, False)]
    tifffile.imwrite(path := tmp_path / "a.ome.tif", ARRAY.T, metadata=sizes, extratags=tags)
    scan = read_scan(path)
    assert (scan.shape, voxel_spacing(scan.affine).tolist()) == ((6, 5, 7), [2, 1, 3])
