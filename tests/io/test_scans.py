import errno
import gzip
import itertools
import resource
import subprocess
import sys
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, index_to_mm, voxel_spacing
from keras_landmarks.io import Scan, read_scan, read_scan_header, write_scan

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks an orientation")

SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".mha"]
FLIP = np.diag([-1.0, -1, 1, 1])
ROTATION = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
OBLIQUE = compose(ROTATION * [0.5, 0.7, 2.0], [10, -20, 30])


@pytest.fixture
def scan(rng):
    return Scan(rng.integers(-1000, 3000, (13, 10, 7)).astype(np.int16), OBLIQUE)


def itk_affine(image):
    return compose(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())


def assert_same(found, expected):
    np.testing.assert_array_equal(found.array, expected.array)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-4)


def all_48(scan):
    """The same scan in the world, stored in each axis order and direction."""
    for order in itertools.permutations(range(3)):
        for steps in itertools.product((1, -1), repeat=3):
            array = scan.array[:: steps[0], :: steps[1], :: steps[2]].transpose(order)
            start = np.where(np.less(steps, 0), np.subtract(scan.shape, 1), 0)
            yield Scan(array, scan.affine @ compose(np.diag(steps)[:, order], start))


def by_place(scan):
    """Rows of x, y, z and value, in an order that does not depend on how the scan is stored."""
    places = index_to_mm(np.indices(scan.shape).reshape(3, -1).T, scan.affine)
    return np.column_stack([places, scan.array.ravel()])[np.argsort(places @ [1, 0.13, 0.017])]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "u2", "i4", "i8", "f4", "f8", "f2", "?"])
def test_itk_reads_what_we_write(tmp_path, scan, suffix, dtype):
    scan = Scan(scan.array.astype(dtype), scan.affine)
    write_scan(path := tmp_path / f"a{suffix}", scan)
    image = sitk.ReadImage(path)
    assert_same(Scan(sitk.GetArrayFromImage(image).T, itk_affine(image)), scan)
    assert_same(read_scan(path), scan)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nhdr", ".mhd"])
@pytest.mark.parametrize("compress", [False, True])
def test_we_read_what_itk_writes(tmp_path, scan, suffix, compress):
    write_scan(tmp_path / "source.mha", scan)
    sitk.WriteImage(sitk.ReadImage(tmp_path / "source.mha"), tmp_path / f"a{suffix}", compress)
    found = read_scan(tmp_path / f"a{suffix}")
    assert_same(found, scan)
    assert found.array.dtype == np.int16
    assert read_scan_header(tmp_path / f"a{suffix}").shape == (13, 10, 7)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_one_phantom_in_all_48_orders_gives_one_world_point(tmp_path, suffix):
    array = np.zeros((6, 5, 4), np.uint8)
    array[1, 3, 2] = 1
    for stored in all_48(Scan(array, OBLIQUE)):
        write_scan(tmp_path / f"a{suffix}", stored)
        found = read_scan(tmp_path / f"a{suffix}")
        point = index_to_mm(np.argwhere(found.array)[0], found.affine)
        np.testing.assert_allclose(point, index_to_mm([1, 3, 2], OBLIQUE), atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"shrink_to_mm": 2.1}, {"shrink_to_mm": 4}, {"max_voxels": 99}]
)
def test_shrinking_is_the_same_in_all_48_orders(tmp_path, scan, options):
    results = []
    for stored in all_48(scan):
        write_scan(tmp_path / "a.nii", stored)
        results.append(by_place(read_scan(tmp_path / "a.nii", **options)))
    assert len(results[0]) < scan.array.size / 8
    for result in results:
        np.testing.assert_allclose(result, results[0], atol=1e-3)


def test_shrinking_averages_blocks(tmp_path, rng):
    array = rng.integers(0, 65535, (12, 6, 5)).astype(np.uint16)
    write_scan(tmp_path / "a.nii", Scan(array, np.diag([0.1, 0.15, 0.4, 1])))
    small = read_scan(tmp_path / "a.nii", shrink_to_mm=0.3)
    np.testing.assert_allclose(small.array, array.reshape(4, 3, 3, 2, 5).mean((1, 3)), rtol=1e-6)
    np.testing.assert_allclose(voxel_spacing(small.affine), [0.3, 0.3, 0.4], rtol=1e-6)


@pytest.mark.parametrize("shape", [(21, 22, 23), (24, 20, 25)])
def test_a_shrunk_voxel_lies_where_its_affine_says(tmp_path, shape):
    def ramp(shape, affine):
        return index_to_mm(np.moveaxis(np.indices(shape), 0, -1), affine) @ [1, 2, 3]

    write_scan(tmp_path / "a.nrrd", Scan(ramp(shape, OBLIQUE), OBLIQUE))
    small = read_scan(tmp_path / "a.nrrd", shrink_to_mm=4)
    inner = (slice(1, -1),) * 3
    np.testing.assert_allclose(
        small.array[inner], ramp(small.shape, small.affine)[inner], atol=1e-4
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_shrinking_never_holds_the_whole_scan(tmp_path, suffix):
    array = np.broadcast_to(np.uint16(7), (200, 200, 200))
    write_scan(tmp_path / f"a{suffix}", Scan(array, np.eye(4)))
    tracemalloc.start()
    small = read_scan(tmp_path / f"a{suffix}", max_voxels=40**3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert small.shape == (40, 40, 40)
    np.testing.assert_allclose(small.array, 7, rtol=1e-6)
    assert peak < array.size * 2 / 8


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_anywhere_is_refused(tmp_path, scan, suffix):
    write_scan(path := tmp_path / f"cut{suffix}", scan)
    content = path.read_bytes()
    for size in [*range(0, len(content), 37), *range(len(content) - 9, len(content))]:
        path.write_bytes(content[:size])
        for options in ({}, {"max_voxels": 100}):
            with pytest.raises(InputError, match=r"cut\."):
                read_scan(path, **options)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_keeps_the_old_file(tmp_path, scan, suffix):
    write_scan(path := tmp_path / f"a{suffix}", scan)
    content, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (100, len(content) - 3):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError) as caught:
                write_scan(path, scan)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
        assert list(tmp_path.iterdir()) == [path]
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["A.NRRD", "A.Mha", "A.Nii.Gz", "%d/100%.mha", "a\\b %s/c.nrrd"])
def test_a_scan_is_written_under_exactly_its_name(tmp_path, scan, name):
    write_scan(path := tmp_path / name, scan)
    assert list(path.parent.iterdir()) == [path]
    assert_same(read_scan(path), scan)


def test_gzip_members_are_joined_and_checksums_checked(tmp_path, scan):
    write_scan(tmp_path / "a.nii", scan)
    content, path = (tmp_path / "a.nii").read_bytes(), tmp_path / "A.NII.GZ"
    path.write_bytes(gzip.compress(content[:999]) + gzip.compress(content[999:]))
    assert_same(read_scan(path), scan)
    damaged = bytearray(gzip.compress(content, 0))
    damaged[1500] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="damaged"):
        read_scan(path)


def test_a_ras_affine_becomes_lps(tmp_path):
    ras = compose(np.diag([-0.5, 0.5, 2.5]), [90, -120, -30])
    nib.save(nib.Nifti1Image(np.zeros((12, 22, 6), np.uint8), ras), tmp_path / "a.nii")
    point, off = index_to_mm([[10, 20, 4], [12, 20, 5]], read_scan(tmp_path / "a.nii").affine)
    np.testing.assert_allclose(point, [-85, 110, -20])
    assert np.linalg.norm(point - off) == pytest.approx(2.693, abs=5e-4)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
def test_nibabel_agrees_on_qforms_and_scaling(tmp_path, scan, kind, byte_order):
    for stored in itertools.islice(all_48(scan), 0, None, 7):
        image = kind(stored.array[..., None] / 7, None, kind.header_class(endianness=byte_order))
        image.set_data_dtype(np.int16)
        image.set_qform(FLIP @ stored.affine, 1)
        nib.save(image, tmp_path / "a.nii")
        found, expected = read_scan(tmp_path / "a.nii"), nib.load(tmp_path / "a.nii")
        np.testing.assert_allclose(found.array, expected.get_fdata()[..., 0], atol=1e-3)
        np.testing.assert_allclose(found.affine, FLIP @ expected.affine, atol=1e-5)


@pytest.mark.parametrize(("sform_code", "used", "x"), [(1, "sform", -10), (2, "qform", 0)])
def test_forms_that_disagree_warn_and_follow_itk(tmp_path, scan, sform_code, used, x):
    image = nib.Nifti1Image(scan.array, None)
    image.set_qform(np.eye(4), 1)
    image.set_sform(compose(np.eye(3), [10, 0, 0]), sform_code)
    nib.save(image, path := tmp_path / "a.nii")
    with pytest.warns(UserWarning, match=f"a.nii: using the {used}.* 10 mm"):
        affine = read_scan(path).affine
    assert affine[0, 3] == x
    np.testing.assert_allclose(affine, itk_affine(sitk.ReadImage(path)))


def test_microns_and_a_missing_orientation_follow_itk(tmp_path, scan):
    image = nib.Nifti1Image(scan.array, compose(np.eye(3) * 20, [100, 200, 300]))
    image.header.set_xyzt_units("micron")
    nib.save(image, path := tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(path).affine, itk_affine(sitk.ReadImage(path)))
    nib.save(nib.Nifti1Image(scan.array, None), path)
    with pytest.warns(UserWarning, match="no qform or sform"):
        np.testing.assert_allclose(read_scan(path).affine, itk_affine(sitk.ReadImage(path)))


def test_a_sheared_sform_gives_way_to_the_qform_as_in_itk(tmp_path, scan):
    image = nib.Nifti1Image(scan.array, None)
    image.set_qform(np.eye(4), 1)
    image.set_sform(compose(np.array([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])), 1)
    nib.save(image, path := tmp_path / "a.nii")
    with pytest.warns(UserWarning, match="using the qform"):
        np.testing.assert_allclose(read_scan(path).affine, itk_affine(sitk.ReadImage(path)))


@pytest.mark.parametrize("pixdim", [1, -0.5])
def test_a_pixdim_that_contradicts_the_transform_warns(tmp_path, scan, pixdim):
    write_scan(path := tmp_path / "a.nii", scan)
    content = path.read_bytes()
    path.write_bytes(content[:80] + np.array(pixdim, "<f4").tobytes() + content[84:])
    with pytest.warns(UserWarning, match=f"using the sform.*pixdim says {pixdim} x 0.7 x 2"):
        assert_same(read_scan(path), scan)


def tiny(folder, suffix, lines):
    text = {
        ".nrrd": f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n{lines}\n\n",
        ".mha": f"DimSize = 2 2 2\n{lines}\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n",
    }[suffix]
    (folder / f"a{suffix}").write_bytes(text.encode() + bytes(8))
    return folder / f"a{suffix}"


@pytest.mark.parametrize(
    ("suffix", "right", "wrong"),
    [(".mhd", "MET_SHORT", "MET_CHAR"), (".nhdr", "13 10 7", "12 10 7")],
)
def test_a_header_that_describes_too_little_warns(tmp_path, scan, suffix, right, wrong):
    sitk.WriteImage(sitk.GetImageFromArray(scan.array.T), path := tmp_path / f"a{suffix}")
    path.write_text(path.read_text().replace(right, wrong))
    with pytest.warns(UserWarning, match="but there are 1,820"):
        read_scan(path)


@pytest.mark.parametrize("centers", ["", "\ncenters: node cell ???"])
def test_an_older_nrrd_starts_at_its_axis_mins(tmp_path, centers):
    path = tiny(tmp_path, ".nrrd", f"spacings: 2 -3 4\naxis mins: 10 20 30{centers}")
    expected = itk_affine(sitk.ReadImage(path))
    np.testing.assert_allclose(read_scan(path).affine, expected)
    ends = f"axis mins: 10 20 30\naxis maxs: {12 if centers else 14} 14 38{centers}"
    with pytest.warns(UserWarning, match="axis maxs. Slicer"):
        np.testing.assert_allclose(read_scan(tiny(tmp_path, ".nrrd", ends)).affine, expected)


@pytest.mark.parametrize(
    ("suffix", "lines", "size", "warning"),
    [
        (".nrrd", 'spacings: 20 20 20\nunits: "microns" "um" "um"', 0.02, "converted to mm"),
        (".nrrd", 'spacings: 2 2 2\nunits: "a.u." "a.u." "a.u."', 2, "taken as mm"),
        (".nrrd", "# spacings: 2 2 2", 1, "no voxel size"),
        (".mha", "ElementSpacing = 20 20 20\nDistanceUnits = um", 0.02, "converted to mm"),
        (".mha", "# ElementSpacing = 2 2 2", 1, "no voxel size"),
    ],
)
def test_units_that_other_programs_read_differently_warn(tmp_path, suffix, lines, size, warning):
    with pytest.warns(UserWarning, match=warning):
        affine = read_scan(tiny(tmp_path, suffix, lines)).affine
    np.testing.assert_allclose(voxel_spacing(affine), size)


@pytest.mark.parametrize(
    ("space", "signs"),
    [
        ("RAS", (-1, -1)),
        ("right anterior superior", (-1, -1)),
        ("left-anterior-superior", (1, -1)),
        ("LPS", (1, 1)),
        ("scanner-xyz", (1, 1)),
    ],
)
def test_nrrd_spaces_byte_order_and_skips(tmp_path, scan, space, signs):
    (tmp_path / "v.raw").write_bytes(b"junk" + scan.array.T.astype(">i2").tobytes())
    (path := tmp_path / "a.nhdr").write_text(
        f"NRRD0005\n# sizes: 1 1 1\ntype: signed short int\ndimension: 3\nspace: {space}\n"
        "sizes: 13 10 7\nspace directions: (0,2,0) (1,0,0) (0,0,3)\nspace origin: (4,5,6)\n"
        "endian: big\nencoding: raw\nbyte skip: -1\nnote:=sizes: 2\ndata file: v.raw\n"
    )
    stated = [[0, 1, 0, 4], [2, 0, 0, 5], [0, 0, 3, 6], [0, 0, 0, 1]]
    assert_same(read_scan(path), Scan(scan.array, np.diag([*signs, 1, 1]) @ stated))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("data file: ../v.raw", "outside its folder"),
        ("data file: gone.raw", "not beside it"),
        ("sizes: 2 2 2 2", "4D"),
        ("sizes: 900 900 900", "truncated"),
        ("sizes: 2 0 2", "side must be"),
        ("encoding: hex", "encoded as hex"),
        ("type: block", "unknown 'block'"),
        ("space: RAI", "unknown 'rai'"),
        ("type: short\nsizes: 2 2 1\nendian: litle", "unknown 'litle'"),
        ("spacings: 1 0 1", "no usable geometry"),
        ("spacings: 1 one 1", "damaged"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*twice")
def test_faulty_headers_name_the_cause(tmp_path, change, cause):
    header = f"NRRD0004\ntype: uchar\nsizes: 2 2 2\nspacings: 1 1 1\nencoding: raw\n{change}\n\n"
    (tmp_path / "a.nrrd").write_text(header + "12345678")
    with pytest.raises(InputError, match=f"a.nrrd.*{cause}"):
        read_scan(tmp_path / "a.nrrd")


@pytest.mark.filterwarnings("error")
def test_real_volumes_agree_with_nibabel(shared_data):
    volumes = shared_data / "formats" / "volumes"
    for name in ["anatomical.nii", "oblique3d.nii.gz", "oblique3d.nrrd", "oblique3d.mha"]:
        image = nib.load(volumes / ("oblique3d.nii.gz" if "oblique" in name else name))
        assert_same(read_scan(volumes / name), Scan(image.get_fdata(), FLIP @ image.affine))
    for name in ["example4d.nii.gz", "example_nifti2.nii.gz"]:
        with pytest.raises(InputError, match=f"{name} is 4D"):
            read_scan(volumes / name)


def test_io_and_table_load_no_tensorflow():
    code = (
        "import sys, keras_landmarks.io, keras_landmarks._workflows.table;"
        "sys.exit(bool({'keras', 'tensorflow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
