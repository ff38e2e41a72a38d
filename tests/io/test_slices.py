"""DICOM series and stacks of slice images."""

import struct

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io import read_scan
from keras_landmarks.io.scan_folders import find_scans, holds_scans

CT, REPORT = "1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.88.11"
PRIVATE = "1.3.12.2.1107.5.9.1"
#: Columns 0.5 mm apart and rows 0.8 mm, with a tilted gantry.
TILTED = compose(np.array([[0.5, 0, 0], [0, 0.64, 0], [0, 0.48, 2]]), [-10, 20, 30])


@pytest.fixture
def array(rng):
    return rng.integers(0, 3000, (8, 6, 12)).astype(np.uint16)


def element(group, number, kind, value):
    content = value if isinstance(value, bytes) else value.encode()
    content += (b"\0" if kind == "UI" else b" ") * (len(content) % 2)
    length = struct.pack("<2xI" if kind == "OW" else "<H", len(content))
    return struct.pack("<HH", group, number) + kind.encode() + length + content


def dicom_bytes(plane, k, series="1.2.3", slope=1, sop_class=CT):
    """One slice, assembled by hand so that no library's conventions are taken on trust."""
    meta = element(2, 2, "UI", sop_class) + element(2, 3, "UI", f"{series}.{k}")
    meta += element(2, 0x10, "UI", "1.2.840.10008.1.2.1")
    position = "\\".join(f"{value:g}" for value in (TILTED @ [0, 0, k, 1])[:3])
    elements = [
        element(2, 0, "UL", struct.pack("<I", len(meta))) + meta,
        element(8, 0x16, "UI", sop_class),
        element(8, 0x60, "CS", "CT"),
        element(0x20, 0xE, "UI", series),
        element(0x20, 0x32, "DS", position),
        element(0x20, 0x37, "DS", "1\\0\\0\\0\\0.8\\0.6"),
        element(0x28, 2, "US", struct.pack("<H", 1)),
        element(0x28, 4, "CS", "MONOCHROME2"),
        element(0x28, 0x10, "US", struct.pack("<H", plane.shape[1])),
        element(0x28, 0x11, "US", struct.pack("<H", plane.shape[0])),
        element(0x28, 0x30, "DS", "0.8\\0.5"),
        *(
            element(0x28, 0x100 + n, "US", struct.pack("<H", v))
            for n, v in enumerate([16, 16, 15, 0])
        ),
        element(0x28, 0x1052, "DS", "-1024"),
        element(0x28, 0x1053, "DS", str(slope)),
        element(0x7FE0, 0x10, "OW", plane.T.tobytes()),
    ]
    return bytes(128) + b"DICM" + b"".join(elements if sop_class == CT else elements[:-1])


@pytest.fixture
def series(tmp_path, array):
    (folder := tmp_path / "head").mkdir()
    for k in range(12):
        (folder / f"IM{k * 5 % 12}").write_bytes(dicom_bytes(array[..., k], k))
    return folder


@pytest.fixture
def stack(tmp_path, array):
    (folder := tmp_path / "skull").mkdir()
    for k in range(12):
        Image.fromarray(array[..., k].T).save(folder / f"rec2_{k + 1}.png")
    return folder


def test_slices_are_placed_by_position_whatever_their_names(series, array):
    (series / "report.dcm").write_bytes(dicom_bytes(array[..., 0], 0, "1.2.4", sop_class=REPORT))
    (series / "scout").write_bytes(dicom_bytes(array[..., 0], 0, "1.2.5"))
    (series / "XX").write_bytes(dicom_bytes(array[..., 0], 0, "1.2.6", sop_class=PRIVATE))
    (series / "notes.txt").write_text("scanned twice")
    scan = read_scan(series)
    np.testing.assert_array_equal(scan.array, array - 1024.0)
    np.testing.assert_allclose(scan.affine, TILTED, atol=1e-9)


def test_each_slice_has_its_own_rescaling(series, array):
    (series / "IM5").write_bytes(dicom_bytes(array[..., 1], 1, slope=0.25))
    np.testing.assert_array_equal(read_scan(series).array[..., 1], array[..., 1] / 4 - 1024)


@pytest.mark.parametrize("compress", [False, True])
def test_a_series_that_itk_wrote_is_read_as_itk_reads_it(tmp_path, array, compress):
    for k in range(12):
        image = sitk.GetImageFromArray(array[None, :, :, k].transpose(0, 2, 1))
        image.SetSpacing((0.5, 0.8, 2))
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0020|0037": "0\\1\\0\\0\\0\\-1"}
        for tag, value in {**tags, "0020|0032": f"{2 * k}\\1\\2"}.items():
            image.SetMetaData(tag, value)
        writer = sitk.ImageFileWriter()
        writer.KeepOriginalImageUIDOn()
        writer.SetUseCompression(compress)
        writer.SetCompressor("JPEG")
        writer.SetFileName(str(tmp_path / f"{k}.dcm"))
        writer.Execute(image)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.array, sitk.GetArrayFromImage(image).T)
    corner = image.TransformIndexToPhysicalPoint((7, 5, 11))
    np.testing.assert_allclose((scan.affine @ [7, 5, 11, 1])[:3], corner)
    (tmp_path / "3.dcm").write_bytes((tmp_path / "3.dcm").read_bytes()[:-20])
    with pytest.raises(InputError, match=r"3\.dcm is truncated"):
        read_scan(tmp_path)


def test_multi_frame_files_are_scans_of_their_own(tmp_path, array):
    image = sitk.GetImageFromArray(array.T)
    image.SetSpacing((0.5, 0.8, 2))
    for name in ("a.dcm", "b.dcm"):
        sitk.WriteImage(image, tmp_path / name)
    assert find_scans(tmp_path) == [tmp_path / "a.dcm", tmp_path / "b.dcm"]
    scan = read_scan(tmp_path / "a.dcm")
    np.testing.assert_array_equal(scan.array, array)
    np.testing.assert_allclose(scan.affine, np.diag([0.5, 0.8, 2, 1]))


def test_a_slice_cut_anywhere_is_refused(series):
    content = (series / "IM0").read_bytes()
    for size in range(132, len(content), 7):
        (series / "IM0").write_bytes(content[:size])
        with pytest.raises(InputError, match="IM0 is truncated"):
            read_scan(series)


def test_faulty_series_name_the_cause(series, array):
    with pytest.raises(InputError, match=r"one slice.*folder"):
        read_scan(series / "IM0")
    (series / "copy").write_bytes((series / "IM0").read_bytes())
    with pytest.raises(InputError, match="IM0 and copy lie at the same place"):
        read_scan(series)
    (series / "copy").unlink()
    (series / "IM6").unlink()
    with pytest.raises(InputError, match=r"missing.*IM1 and IM11 are 4 mm apart"):
        read_scan(series)
    for k in range(2):
        (series / f"other{k}").write_bytes(dicom_bytes(array[..., k], k, "1.2.4"))
    with pytest.raises(InputError, match="2 DICOM series"):
        read_scan(series)


def test_slice_images_are_ordered_by_number(stack, array):
    Image.new("L", (3, 3)).save(stack / "rec2_spr.bmp")
    with pytest.warns(UserWarning, match=r"left out rec2_spr\.bmp"):
        scan = read_scan(stack, spacing=(0.1, 0.2, 0.3))
    np.testing.assert_array_equal(scan.array, array)
    np.testing.assert_array_equal(scan.affine, np.diag([0.1, 0.2, 0.3, 1]))


def test_faulty_stacks_name_the_cause(stack):
    with pytest.raises(InputError, match="--spacing"):
        read_scan(stack)
    with pytest.raises(InputError, match="positive"):
        read_scan(stack, spacing=0)
    Image.new("L", (3, 3)).save(stack / "rec2_4.png")
    with pytest.raises(InputError, match=r"rec2_4\.png is \(3, 3\)"):
        read_scan(stack, spacing=1)
    (stack / "rec2_4.png").unlink()
    with pytest.raises(InputError, match=r"missing.*rec2_3\.png and rec2_5\.png"):
        read_scan(stack, spacing=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib", "metadata": None},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    ],
    ids=["plain", "compressed", "one page listed"],
)
def test_one_tiff_of_many_pages(tmp_path, array, options):
    tifffile.imwrite(path := tmp_path / "a.tif", array.T, **options)
    assert find_scans(tmp_path) == [path]
    np.testing.assert_array_equal(read_scan(path, spacing=0.1).array, array)
    content = path.read_bytes()
    for size in range(0, len(content) - 100, 41):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"a\.tif"):
            read_scan(path, spacing=0.1)


def test_an_ome_stack_has_one_channel(tmp_path, array):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, array.T, metadata={"axes": "ZYX"})
    np.testing.assert_array_equal(read_scan(path, spacing=1).array, array)
    tifffile.imwrite(path, array.T.reshape(6, 2, 6, 8), metadata={"axes": "ZCYX"})
    with pytest.raises(InputError, match="channels"):
        read_scan(path, spacing=1)


def test_finding_scans_among_other_things(tmp_path, series, stack, array):
    (nested := tmp_path / "patient" / "study" / "series").mkdir(parents=True)
    for k in range(3):
        (nested / f"{k}.dcm").write_bytes(dicom_bytes(array[..., k], k))
    for name in ("B.NII.GZ", "._B.nii.gz", "B.mrk.json", "photo.png"):
        (tmp_path / name).write_text("-")
    assert find_scans(tmp_path) == [tmp_path / "B.NII.GZ", series, tmp_path / "patient", stack]
    assert (find_scans(series), find_scans(stack)) == ([series], [stack])
    assert read_scan(tmp_path / "patient").shape == (8, 6, 3)


def test_numbered_pictures_are_not_always_slices(tmp_path, stack):
    assert holds_scans(tmp_path)
    (tmp_path / "annotations.json").write_text('{"images": []}')
    assert not holds_scans(tmp_path)
    (tmp_path / "skull.fcsv").write_text("-")
    assert holds_scans(tmp_path)
    stack.rename(tmp_path / "images")
    assert not holds_scans(tmp_path)


def test_only_the_skulls_hold_scans(shared_data):
    assert holds_scans(shared_data / "mouse_skull" / "val")
    for name in ("bee_pose", "bee_pose/images", "bee_pose/images/val", "nuclei", "nuclei/val"):
        assert not holds_scans(shared_data / name)
