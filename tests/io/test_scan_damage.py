"""Scans that a disk, a download or a keyboard has harmed."""

import gzip
import warnings

import numpy as np
import pytest
import SimpleITK as sitk

from keras_landmarks._errors import InputError
from keras_landmarks.io import Scan, read_scan, write_scan
from tests.io.test_scan_statements import write_series
from tests.io.test_scans import OBLIQUE, assert_same, tiny
from tests.io.test_slices import dicom_bytes

COMPRESSED = [".nii.gz", ".nrrd", ".mha"]
SCAN = Scan(np.random.default_rng(0).poisson(2, (40, 36, 30)).astype(np.int16), OBLIQUE)


def written(folder, suffix, by_itk):
    write_scan(path := folder / f"a{suffix}", SCAN)
    if by_itk:
        sitk.WriteImage(sitk.ReadImage(path), path, useCompression=True)
    content = path.read_bytes()
    last_line = {".nii.gz": b"", ".nrrd": b"\n\n", ".mha": b"LOCAL\n"}[suffix]
    return path, content, content.index(last_line) + len(last_line)


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("by_itk", [False, True])
@pytest.mark.parametrize("suffix", COMPRESSED)
def test_damage_anywhere_in_a_stream_is_called_so(tmp_path, rng, suffix, by_itk):
    path, content, start = written(tmp_path, suffix, by_itk)
    places = [*range(start, start + 200, 9), *rng.integers(start, len(content), 40), -2]
    harmed = [flipped(content, place, rng.integers(8)) for place in places]
    harmed += [content[:at] + bytes(4096) + content[at + 4096 :] for at in (start + 50, 5000, 9000)]
    harmed += [content[:-count] + bytes(count) for count in (6, 100, 4096)]
    refused = 0
    for number, damaged in enumerate(harmed):
        path.write_bytes(damaged)
        try:
            found = read_scan(path, max_voxels=1000 if number % 2 else None)
        except InputError as error:
            assert "damaged" in str(error)
            refused += 1
        else:  # Some bits, such as those of gzip's date, mean nothing.
            assert_same(read_scan(path), SCAN)
            assert found.array.mean() == pytest.approx(2, abs=0.1)
    assert refused >= len(harmed) - 4


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_a_harmed_key_never_falls_back_on_a_default(tmp_path, suffix):
    write_scan(path := tmp_path / f"a{suffix}", Scan(SCAN.array[:3, :3, :3], OBLIQUE))
    content, expected = path.read_bytes(), read_scan(path)
    for key in (b"space origin", b"space:", b"Offset", b"TransformMatrix", b"ElementSpacing ="):
        for place in range(content.find(key), content.find(key) + len(key) * (key in content)):
            path.write_bytes(flipped(content, place, 1))
            with warnings.catch_warnings(action="ignore"):
                try:
                    assert_same(read_scan(path), expected)
                except InputError as error:
                    assert "damaged" in str(error)


def test_a_whole_stream_with_more_than_its_header_says_warns(tmp_path):
    write_scan(path := tmp_path / "a.nii", SCAN)
    (packed := tmp_path / "a.nii.gz").write_bytes(gzip.compress(path.read_bytes() * 2))
    with pytest.warns(UserWarning, match="Check its sizes"):
        read_scan(packed)


@pytest.mark.parametrize(
    ("suffix", "lines"),
    [(".nrrd", "spacings: 1 1 1\nspacings: 2 2 2"), (".mha", "Origin = 1 1 1\nOffset = 2 2 2")],
)
def test_a_key_with_two_values_is_named(tmp_path, suffix, lines):
    with pytest.warns(UserWarning, match="twice"):
        read_scan(tiny(tmp_path, suffix, lines), spacing=2, orientation="LPS")


@pytest.mark.parametrize(
    ("suffix", "late"), [(".nhdr", "\nbyte skip: 2\n"), (".mhd", "ElementByteOrderMSB = True\n")]
)
def test_a_key_after_the_end_of_a_header_is_named(tmp_path, suffix, late):
    sitk.WriteImage(sitk.Image(2, 2, 2, sitk.sitkInt16), path := tmp_path / f"a{suffix}")
    path.write_text(path.read_text() + late)
    with pytest.warns(UserWarning, match="after the end of its header"):
        read_scan(path)


@pytest.mark.parametrize("names", ["IM{:04}", "1.2.840.{}", "s{}.dcm", "s{}.img", "{:X}QZ"])
@pytest.mark.parametrize("end", [0, 3])
def test_an_emptied_slice_at_either_end_is_missed(tmp_path, names, end):
    paths = [tmp_path / names.format(26 + 47 * k) for k in range(4)]
    for k, path in enumerate(paths):
        path.write_bytes(dicom_bytes(np.ones((4, 4), np.uint16), k))
    for harmless in ("LOCKFILE", "VERSION", "notes2.txt"):
        (tmp_path / harmless).touch()
    assert read_scan(tmp_path).shape == (4, 4, 4)
    whole = paths[end].read_bytes()
    for content in (b"", whole[:100], whole[:130], bytes(len(whole))):
        paths[end].write_bytes(content)
        with pytest.raises(InputError, match=f"{paths[end].name} is truncated"):
            read_scan(tmp_path)


def test_slices_with_no_digit_in_their_names_are_missed_too(tmp_path):
    for k, name in enumerate(["QXZB", "KLMA", "WERT"]):
        (tmp_path / name).write_bytes(dicom_bytes(np.ones((4, 4), np.uint16), k))
    (tmp_path / "WERT").write_bytes(bytes(100))
    with pytest.raises(InputError, match="WERT is truncated"):
        read_scan(tmp_path)


def test_an_end_slice_cut_anywhere_in_its_header_is_missed(tmp_path):
    tags = {
        "ImageType": ["ORIGINAL"],
        "InstanceCreationDate": "20200101",
        "InstanceCreatorUID": "1",
    }
    last = write_series(tmp_path, **tags) / "IM2"
    whole = last.read_bytes()
    for size in range(132, len(whole), 5):
        last.write_bytes(whole[:size])
        with pytest.raises(InputError, match="IM2 is truncated"):
            read_scan(tmp_path)
