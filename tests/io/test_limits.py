"""A small file that claims a great deal is refused, and nothing is allocated for its claim."""

import gzip
import json
import math
import struct
import tracemalloc
import zlib
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks.io import (
    limits,
    read_coco,
    read_landmarks,
    read_rgb,
    read_scan,
    read_scan_header,
    read_yolo_pose,
)
from keras_landmarks.io.images.read import image_size
from tests.io.test_multi_frame import write as write_dicom


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def refused(read, path, cause):
    with little_memory(), pytest.raises(InputError, match=f"{path.name}.*{cause}"):
        read(path)


def volume(path, shape):
    """The header of a 16-bit scan, and a few voxels."""
    sizes, voxels = " ".join(map(str, shape)), bytes(64)
    if ".nii" in path.name:
        header = nib.Nifti2Header()
        header.set_data_dtype(np.int16)
        header.set_data_shape(shape)
        header.set_sform(np.eye(4), 1)
        content = header.binaryblock + bytes(4) + voxels
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path
    packed = path.stem == "packed"
    text = {
        ".nrrd": f"NRRD0004\ntype: short\nendian: little\nsizes: {sizes}\nspacings: 1 1 1\n"
        f"encoding: {'gzip' if packed else 'raw'}\n\n",
        ".mha": f"DimSize = {sizes}\nElementSpacing = 1 1 1\nCompressedData = {packed}\n"
        "ElementType = MET_SHORT\nElementDataFile = LOCAL\n",
    }[path.suffix]
    path.write_bytes(text.encode() + (gzip.compress(voxels) if packed else voxels))
    return path


def picture(path, width, height, **options):
    """A small picture whose header is then given another size."""
    pixels = np.zeros((16, 16), np.uint8)
    if path.suffix == ".tif":
        tifffile.imwrite(path, options.pop("data", pixels), metadata=None, **options)
        with tifffile.TiffFile(path, mode="r+") as tiff:
            for page in tiff.pages:
                page.tags["ImageWidth"].overwrite(width, dtype="I")
                page.tags["ImageLength"].overwrite(height, dtype="I")
        return path
    Image.fromarray(pixels).save(path)
    content = bytearray(path.read_bytes())
    if path.suffix == ".png":
        struct.pack_into(">II", content, 16, width, height)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif path.suffix == ".bmp":
        struct.pack_into("<II", content, 18, width, height)
    else:
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, width)
    path.write_bytes(content)
    return path


def grown(path, size):
    """Sparse, so that it takes no room."""
    with path.open("ab") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.nrrd", "packed.nrrd", "a.mha", "packed.mha"]
)
@pytest.mark.parametrize(
    ("shape", "cause"),
    [((1000,) * 3, "holds less"), ((5000,) * 3, "limit"), ((2, 2**40, 2), "side must be")],
)
def test_volumes(tmp_path, name, shape, cause):
    refused(read_scan, volume(tmp_path / name, shape), cause)


def test_a_scan_larger_than_memory_must_be_shrunk(tmp_path):
    path = grown(volume(tmp_path / "a.nii", (2000, 2000, 1100)), 9 * 10**9)
    refused(read_scan, path, "Shrink it")
    assert read_scan_header(path).shape == (2000, 2000, 1100)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ({"Rows": 2000, "Columns": 2000}, "holds less"),
        ({"Rows": 60_000}, "side must be"),
        ({"NumberOfFrames": 10**9}, "side must be"),
    ],
)
def test_dicom(tmp_path, claim, cause, compress):
    refused(read_scan, write_dicom(tmp_path / "a.dcm", range(5), compress=compress, **claim), cause)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.bmp", "a.tif"])
@pytest.mark.parametrize(
    ("size", "cause"), [((11_000, 11_000), "holds less"), ((60_000, 60_000), "limit")]
)
def test_images(tmp_path, name, size, cause):
    refused(read_rgb, picture(tmp_path / name, *size), cause)


@pytest.mark.parametrize(("shape", "side"), [((16, 16, 257), 16), ((16, 16, 9), 16_000)])
def test_channels(tmp_path, shape, side):
    options = {"data": np.zeros(shape, "uint8"), "planarconfig": "contig", "photometric": 1}
    refused(read_rgb, picture(tmp_path / "a.tif", side, side, **options), "The limit is")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_200_megapixels_pass_and_pillows_own_limit_stays(tmp_path, name):
    path = grown(picture(tmp_path / name, 16_320, 12_240), 2 * 10**8)
    if name == "a.tif":
        tifffile.imwrite(path, shape=(12_240, 16_320), dtype="uint8")
    assert image_size(path) == (12_240, 16_320)
    assert Image.MAX_IMAGE_PIXELS < 10**8


def test_a_long_thin_image(tmp_path):
    refused(read_rgb, picture(tmp_path / "a.png", 1, 10**6), "a side")


@pytest.mark.parametrize(
    "options", [{"compression": "zlib"}, {"compression": "zstd"}, {"tile": (16, 16)}]
)
def test_absent_strips_of_a_tiff_are_not_read_as_black(tmp_path, options):
    refused(read_rgb, picture(tmp_path / "a.tif", 16, 20, **options), "holds less")


def test_the_planes_that_ome_claims_are_not_listed(tmp_path):
    claim = (
        '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="16" '
        'SizeY="16" SizeZ="30000000" SizeC="1" SizeT="1"><TiffData/></Pixels></Image></OME>'
    )
    path = picture(tmp_path / "a.tif", 16, 16, description=claim)
    with little_memory():
        assert image_size(path) == (16, 16)


@pytest.mark.parametrize(("side", "cause"), [(11_000, "holds less"), (60_000, "limit")])
def test_stacks(tmp_path, side, cause):
    def read(path):
        return read_scan(path if path.suffix == ".tif" else path.parent, spacing=1)

    slices = [picture(tmp_path / f"{number}.png", side, side) for number in range(3)]
    refused(read, slices[0], cause)
    pages = np.zeros((5, 16, 16), np.uint8)
    refused(read, picture(tmp_path / "a.tif", side, side, data=pages, compression="zlib"), cause)


def test_real_sizes_pass(tmp_path):
    scan = grown(volume(tmp_path / "a.nii", (1000,) * 3), 544 + 2 * 1000**3)
    assert read_scan_header(scan).shape == (1000,) * 3
    # A blank picture is the smallest file that its size can have.
    blank = Image.new("1", (8192, 8192))
    blank.save(tmp_path / "a.png")
    blank.convert("L").save(tmp_path / "a.jpg", optimize=True)
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(blank), compression="lzw")
    for name in ("a.png", "a.jpg", "a.tif"):
        assert image_size(tmp_path / name) == (8192, 8192)


@pytest.mark.parametrize(
    ("read", "name", "limit"),
    [
        *((read_landmarks, n, limits.MAX_POINTS_BYTES) for n in ("a.csv", "a.json", "a.mps")),
        (read_coco, "a.json", limits.MAX_LABEL_BYTES),
        (read_yolo_pose, "a.yaml", limits.MAX_YAML_BYTES),
    ],
)
def test_large_label_files(tmp_path, read, name, limit):
    refused(read, grown(tmp_path / name, limit + 1), "larger than the limit")


def doubling(line):
    return "".join(line.format(new=level + 1, old=level) for level in range(40))


NESTED = {
    "points": (read_landmarks, "a.json", "[" * 10**5, "too deeply"),
    "COCO": (read_coco, "a.json", '{"images":' * 10**5, "too deeply"),
    "YAML": (read_yolo_pose, "a.yaml", "- " * 10**4, "not valid YAML"),
    "aliases": (
        read_yolo_pose,
        "a.yaml",
        "a0: &a0 [x]\n" + doubling("a{new}: &a{new} [*a{old}, *a{old}]\n"),
        "aliases",
    ),
    "merges": (
        read_yolo_pose,
        "a.yaml",
        "a0: &a0 {x: 1}\n" + doubling("a{new}: &a{new} {{<<: [*a{old}, *a{old}]}}\n"),
        "aliases",
    ),
    "entities": (
        read_landmarks,
        "a.mps",
        '<!DOCTYPE a [<!ENTITY a0 "x">'
        + doubling('<!ENTITY a{new} "&a{old};&a{old};">')
        + "]><a>&a40;</a>",
        "entities",
    ),
}


@pytest.mark.parametrize("kind", NESTED)
def test_nesting(tmp_path, kind):
    read, name, text, cause = NESTED[kind]
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("width", "keypoints", "objects", "cause"),
    [(10**9, 1, 1, "width"), (9, 1001, 1, "1000 keypoints"), (9, 1000, 101, "in all")],
)
def test_coco_counts(tmp_path, monkeypatch, width, keypoints, objects, cause):
    monkeypatch.setattr("keras_landmarks.io.poses.labels.MAX_KEYPOINTS_IN_ALL", 100_000)
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": width, "height": 9}],
        "annotations": [{"image_id": 1, "category_id": 1}] * objects,
        "categories": [{"id": 1, "name": "a", "keypoints": list(map(str, range(keypoints)))}],
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    refused(read_coco, tmp_path / "a.json", cause)


@pytest.mark.parametrize("claim", ["kpt_shape: [1000000000, 3]", "nc: 1000000000"])
def test_yolo_counts(tmp_path, claim):
    (tmp_path / "a.yaml").write_text(f"kpt_shape: [1, 3]\n{claim}\n")
    refused(read_yolo_pose, tmp_path / "a.yaml", claim.partition(":")[0])


def test_the_manual_states_every_limit():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    table = "".join(page.read_text(encoding="utf-8").partition("## Limits")[2] for page in pages)
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            stated = f"{value / 1e6:g} MB" if name.endswith("BYTES") else f"{value:,}"
            assert stated in table or f"2^{math.log2(value):g} " in table, name
