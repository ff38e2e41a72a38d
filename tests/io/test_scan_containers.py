"""The same voxels and tags give the same `Scan`, whatever holds them. Other libraries write."""

import os
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from keras_landmarks._geometry.affines import compose, voxel_spacing
from keras_landmarks.io import Scan, read_scan, write_scan
from tests.io.test_multi_frame import item
from tests.io.test_scans import FLIP, SUFFIXES, assert_same

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
seeds = st.integers(0, 2**32)


def random_scan(seed, dtype, *, oblique=True):
    rng = np.random.default_rng(seed)
    # ITK cannot decode the run lengths of slices that are much smaller.
    shape = rng.integers([17, 17, 5], [24, 24, 7])
    array = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    steps = rng.uniform(0.02, 3, 3).round(3)
    if not oblique:
        return Scan(array, compose(np.diag(steps)))
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    rotation *= np.linalg.det(rotation)
    return Scan(array, compose(rotation * steps, rng.uniform(-99, 99, 3)))


def volumes(folder, scan):
    image, steps = sitk.GetImageFromArray(scan.array.T), voxel_spacing(scan.affine)
    image.SetSpacing(steps)
    image.SetOrigin(scan.affine[:3, 3])
    image.SetDirection((scan.affine[:3, :3] / steps).ravel())
    for suffix in [*SUFFIXES, ".nhdr", ".mhd", ".hdr"]:
        for compress in (False, True):
            sitk.WriteImage(image, path := folder / f"itk{compress}{suffix}", compress)
            yield path
    for suffix in SUFFIXES:
        write_scan(path := folder / f"ours{suffix}", scan)
        yield path
    yield from niftis(folder, scan, 1, 0)


def niftis(folder, scan, slope, intercept):
    kinds = {"1.nii": nib.Nifti1Image, "2.nii.gz": nib.Nifti2Image, "3.img.gz": nib.Nifti1Pair}
    for name, kind in (kinds | {"4.hdr": nib.Nifti2Pair}).items():
        image = kind(scan.array, FLIP @ scan.affine, kind.header_class(endianness=">"))
        image.set_data_dtype(scan.array.dtype)
        image.header.set_slope_inter(slope, intercept)
        nib.save(image, folder / name)
        yield folder / name


def dicoms(folder, scan, slope, intercept, photometric="MONOCHROME2"):
    """A series and a multi-frame file, each plain and compressed."""

    def save(path, pixels, compress, **tags):
        dataset = item(SOPInstanceUID="1.2.3", SeriesInstanceUID="1.2.4", Modality="CT", **tags)
        dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
        if compress:
            dataset.compress(uid.RLELossless)
        dataset.save_as(path, enforce_file_format=True)

    steps = voxel_spacing(scan.affine)
    axes = {
        "ImageOrientationPatient": (scan.affine[:3, :2] / steps[:2]).T.ravel().round(9).tolist()
    }
    sizes = {"PixelSpacing": steps[1::-1].round(9).tolist()}
    scale = {"RescaleSlope": slope, "RescaleIntercept": intercept}
    places = [
        {"ImagePositionPatient": (scan.affine @ [0, 0, k, 1])[:3].round(7).tolist()}
        for k in range(scan.shape[2])
    ]
    for compress in (False, True):
        (series := folder / f"series{compress}").mkdir()
        for k, place in enumerate(places):
            tags = {"SOPClassUID": uid.CTImageStorage, **axes, **sizes, **scale, **place}
            save(series / f"IM{9 - k}", scan.array[..., k].T, compress, **tags)
        shared = item(
            PlaneOrientationSequence=[item(**axes)],
            PixelMeasuresSequence=[item(**sizes)],
            PixelValueTransformationSequence=[item(**scale)],
        )
        save(
            whole := folder / f"frames{compress}.dcm",
            scan.array.T,
            compress,
            SOPClassUID=uid.EnhancedCTImageStorage,
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=[
                item(PlanePositionSequence=[item(**place)]) for place in places
            ],
        )
        yield from (series, whole)


def tiffs(folder, pages, **tags):
    """One file of all the pages, and a folder with a file for each."""
    tifffile.imwrite(whole := folder / "whole.tif", pages, **tags)
    (series := folder / "pages").mkdir()
    for k, page in enumerate(pages):
        tifffile.imwrite(series / f"{k}.tif", page, **tags)
    return whole, series


@settings(max_examples=5)
@given(seeds, st.sampled_from(["u1", "i2", "u2"]))
def test_voxels_and_their_place(seed, dtype):
    scan = random_scan(seed, dtype)
    with tempfile.TemporaryDirectory() as name:
        for path in [*volumes(Path(name), scan), *dicoms(Path(name), scan, 1, 0)]:
            assert_same(read_scan(path), scan)


@settings(max_examples=5)
@given(seeds, st.sampled_from([1, 2, 0.25, -1]), st.sampled_from([-1024, 0.5]))
def test_rescaling(seed, slope, intercept):
    scan = random_scan(seed, "i2")
    with tempfile.TemporaryDirectory() as name:
        write_scan(mha := Path(name) / "a.mha", scan)
        key = "ElementToIntensityFunction"
        mha.write_bytes(
            f"{key}Slope = {slope}\n{key}Offset = {intercept}\n".encode() + mha.read_bytes()
        )
        others = [write(Path(name), scan, slope, intercept) for write in (niftis, dicoms)]
        for path in [mha, *others[0], *others[1]]:
            assert_same(read_scan(path), Scan(scan.array * float(slope) + intercept, scan.affine))


@settings(max_examples=5)
@given(seeds, st.sampled_from(["u1", "u2"]))
def test_stacks_and_their_voxel_size(seed, dtype):
    scan = random_scan(seed, dtype, oblique=False)
    steps, pages = voxel_spacing(scan.affine), scan.array.T
    with tempfile.TemporaryDirectory() as name:
        (pngs := Path(name) / "pngs").mkdir()
        for k, page in enumerate(pages):
            Image.fromarray(page).save(pngs / f"{k}.png")
        for path in [pngs, *tiffs(Path(name), pages, compression="zlib")]:
            assert_same(read_scan(path, spacing=steps), scan)
        stated = {"axes": "ZYX", "spacing": steps[2] * 1000, "unit": "micron"}
        imagej, ome = Path(name) / "a.tif", Path(name) / "a.ome.tif"
        tifffile.imwrite(imagej, pages, imagej=True, resolution=0.001 / steps[:2], metadata=stated)
        stated = {f"PhysicalSize{axis}": 1000 * s for axis, s in zip("XYZ", steps, strict=True)}
        tifffile.imwrite(ome, pages, metadata={"axes": "ZYX", **stated})
        for path in (imagej, ome):
            assert_same(read_scan(path), scan)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["minisblack", "miniswhite", "palette", "rgb"])
def test_a_tiff_and_a_folder_of_its_pages(tmp_path, kind, orientation):
    stored = random_scan(orientation, "u1").array.T
    tags = {"photometric": kind, "extratags": [(274, "H", 1, orientation, False)]}
    if kind == "palette":
        tags["colormap"] = np.tile(np.arange(255, -1, -1, "u2") * 257, (3, 1))
    pages = np.stack([stored] * 3, -1) if kind == "rgb" else stored
    whole, series = (read_scan(path, spacing=1) for path in tiffs(tmp_path, pages, **tags))
    assert_same(whole, series)
    shown = ~stored if kind in ("miniswhite", "palette") else stored
    upright = {1: shown, 4: shown[:, ::-1], 6: np.rot90(shown, -1, (1, 2))}
    np.testing.assert_array_equal(whole.array.T, upright.get(orientation, whole.array.T))


def test_dicom_in_which_white_is_lowest(tmp_path):
    scan = random_scan(0, "u2")
    for path in dicoms(tmp_path, scan, 1, 0, "MONOCHROME1"):
        assert_same(read_scan(path), Scan(~scan.array, scan.affine))


@pytest.mark.parametrize("name", ["study [2024]", os.fsdecode(b"Sch\xe4del")])
def test_any_name_of_a_folder_or_file(tmp_path, name):
    scan = random_scan(1, "u1", oblique=False)
    (plain := tmp_path / "plain").mkdir()
    paths = [*volumes(plain, scan), *dicoms(plain, scan, 1, 0), *tiffs(plain, scan.array.T)]
    folder = plain.rename(tmp_path / name)
    paths = [folder / path.name for path in paths]
    for suffix in SUFFIXES:
        write_scan(path := folder / f"{name}{suffix}", scan)
        paths.append(path)
    for path in paths:
        assert_same(read_scan(path, spacing=voxel_spacing(scan.affine)), scan)
