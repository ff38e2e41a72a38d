import warnings

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageOps

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import (
    find_images,
    image_size,
    read_image,
    read_raster,
    read_rgb,
)


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_reads_every_bit_that_another_library_wrote(suffix, dtype, channels, rng, tmp_path):
    pixels = rng.integers(np.iinfo(dtype).max, size=(5, 7, channels), dtype=dtype)
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(sitk.GetImageFromArray(pixels.squeeze(), isVector=channels > 1), path, True)
    assert image_size(path) == (5, 7)
    np.testing.assert_array_equal(read_image(path), pixels, strict=True)


@pytest.mark.parametrize(
    "options", [{"byteorder": ">"}, {"compression": "lzw"}, {"tile": (16, 16)}]
)
def test_16_bit_colour_in_separate_planes(options, rng, tmp_path):
    planes = rng.integers(2**16, size=(3, 5, 7), dtype="uint16")
    tifffile.imwrite(
        tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate", **options
    )
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.tif"), np.moveaxis(planes, 0, -1), strict=True
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_exif_orientation_is_applied(orientation, rng, tmp_path):
    pixels = rng.integers(256, size=(5, 7, 3), dtype="uint8")
    exif = Image.Exif()
    exif[274] = orientation
    for name in ("a.png", "a.jpg"):
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(274, "H", 1, orientation)])
    for name, reference in [("a.png", "a.png"), ("a.tif", "a.png"), ("a.jpg", "a.jpg")]:
        with Image.open(tmp_path / reference) as image:
            upright = np.array(ImageOps.exif_transpose(image))
        np.testing.assert_array_equal(read_rgb(tmp_path / name), upright)
        assert image_size(tmp_path / name) == upright.shape[:2]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_palette_gives_colours_or_indices(name, tmp_path):
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([10, 20, 30, 200, 100, 0])
    image.save(tmp_path / name)
    assert read_rgb(tmp_path / name).tolist() == [[[10, 20, 30], [200, 100, 0]]]
    assert read_image(tmp_path / name, palette_indices=True).tolist() == [[[0], [1]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_one_bit_images(name, tmp_path):
    Image.fromarray(np.array([[False, True]])).save(tmp_path / name)
    assert read_image(tmp_path / name).tolist() == [[[0], [255]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_file_cut_short_is_named(name, kept, rng, tmp_path):
    path = tmp_path / name
    Image.fromarray(rng.integers(256, size=(40, 40), dtype="uint8")).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_image(path)


def test_a_stack_is_refused_and_not_read_as_its_first_plane(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((2, 5, 7), "uint16"), imagej=True, metadata={"axes": "ZYX"}
    )
    pages = [Image.new("L", (7, 5))] * 2
    pages[0].save(tmp_path / "b.tif", save_all=True, append_images=pages[1:])
    for name in ("a.tif", "b.tif"):
        with pytest.raises(InputError, match="stack of images"):
            read_image(tmp_path / name)


def test_finds_images_in_any_letter_case_but_not_hidden_ones(tmp_path):
    for name in ("b.PNG", "a.tiff", "._a.tiff", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images(tmp_path)] == ["a.tiff", "b.PNG"]


def ome(stains):
    return np.moveaxis(stains, -1, 0), {"ome": True, "metadata": {"axes": "CYX"}, **GREY}


GREY = {"photometric": "minisblack"}
STAIN_FILES = {
    "samples": lambda x: (x, {"planarconfig": "contig", **GREY}),
    "planes": lambda x: (np.moveaxis(x, -1, 0), {"planarconfig": "separate", **GREY}),
    "tifffile's default": lambda x: (x, GREY),
    "ImageJ": lambda x: (np.moveaxis(x, -1, 0), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "OME": ome,
    "packed": lambda x: (ome(x)[0], {"metadata": {"axes": "CYX"}, "compression": "zlib", **GREY}),
}


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("kind", STAIN_FILES)
def test_every_stain_is_a_channel(kind, count, rng, tmp_path):
    stains = rng.integers(4096, size=(20, 30, count), dtype="uint16")
    stored, options = STAIN_FILES[kind](stains)
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    raster = read_raster(tmp_path / "a.tif")
    np.testing.assert_array_equal(raster.channels, stains, strict=True)
    assert not raster.is_rgb and image_size(tmp_path / "a.tif") == (20, 30)

    whole = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(whole[: len(whole) * 4 // 10])
    with pytest.raises(InputError, match=r"a\.tif"):
        read_raster(tmp_path / "a.tif")


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
@pytest.mark.parametrize(("axes", "planes"), [("ZYX", (4,)), ("TYX", (2,)), ("ZCYX", (2, 2))])
def test_slices_and_times_are_never_channels(flavour, axes, planes, tmp_path):
    options = {flavour: True, "metadata": {"axes": axes}, **GREY}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((*planes, 20, 30), "uint8"), **options)
    with pytest.raises(InputError, match="stack of images"):
        read_raster(tmp_path / "a.tif", pages=True)


def test_a_second_channel_is_alpha_only_where_the_file_says_so(rng, tmp_path):
    pixels = rng.integers(128, 256, size=(20, 30, 2), dtype="uint8")
    for kind, expected in [("unassalpha", [0, 0, 0]), ("unspecified", [0, 1, 2])]:
        tifffile.imwrite(tmp_path / "a.tif", pixels, extrasamples=[kind], **GREY)
        padded = np.pad(pixels, [(0, 0), (0, 0), (0, 1)])
        np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), padded[..., expected])


def test_what_rgb_cannot_show_is_named(rng, tmp_path):
    pixels = rng.integers(256, size=(20, 30, 5), dtype="uint8")
    Image.fromarray(pixels[..., :4]).save(tmp_path / "a.png")
    with pytest.warns(match="a.png has an alpha channel"):
        read_rgb(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "b.tif", pixels, planarconfig="contig", **GREY)
    with pytest.warns(match="b.tif has 5 channels"):
        np.testing.assert_array_equal(read_rgb(tmp_path / "b.tif")[..., 2], pixels[..., 2])

    pixels[..., 3] = 255
    Image.fromarray(pixels[..., :4]).convert("RGBX").save(tmp_path / "filler.tif")
    pixels[:10] = 0
    Image.fromarray(pixels[..., :4]).save(tmp_path / "cut-out.png")
    with warnings.catch_warnings(action="error"):
        for name in ("filler.tif", "cut-out.png"):
            np.testing.assert_array_equal(read_rgb(tmp_path / name)[10:], pixels[10:, :, :3])


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (np.uint8([0, 55, 255]), {"photometric": "miniswhite"}, [255, 200, 0]),
        (np.float32([0, 0.8, 1]), {"photometric": "miniswhite"}, [255, 51, 0]),
        (
            np.uint16([0, 4095, 819]),
            {"photometric": "miniswhite", "bitspersample": 12},
            [255, 0, 204],
        ),
        (np.uint8([0, 5, 15]), {"bitspersample": 4}, [0, 85, 255]),
        (np.int16([0, 819, 4095]), {}, [0, 51, 255]),
    ],
)
def test_photometric_and_sample_format(stored, options, expected, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored.repeat(2)[None], **options)
    assert read_rgb(tmp_path / "a.tif")[0, ::2, 0].tolist() == expected


@pytest.mark.parametrize("thumbnail_first", [False, True])
def test_a_thumbnail_is_not_the_image(thumbnail_first, rng, tmp_path):
    pixels = rng.integers(256, size=(20, 30), dtype="uint8")
    pages = [(pixels, 0), (pixels[::4, ::4], 1)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for page, reduced in pages[:: -1 if thumbnail_first else 1]:
            tiff.write(page, subfiletype=reduced, metadata=None)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif")[..., 0], pixels)


def animation(path):
    Image.new("L", (4, 4)).save(path, save_all=True, append_images=[Image.new("L", (4, 4), 9)])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.mp4", lambda path: path.write_bytes(b"\0\0\0\x18ftypmp42" + bytes(99)), "is a video"),
        ("a.jpg", lambda path: path.write_bytes(b"RIFF\n\0\0\0AVI LIST"), "is a video"),
        ("a.MTS", lambda path: path.write_bytes(bytes(4) + b"G@"), "is a video"),
        ("a.heic", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic"), "HEIC format"),
        ("a.gif", animation, "GIF format"),
        ("a.png", animation, "is an animation"),
        ("a.webp", animation, "is an animation"),
        ("a.tif", lambda path: Image.new("CMYK", (4, 4)).save(path), "CMYK"),
        ("a.tif", lambda path: tifffile.imwrite(path, np.ones((4, 5), "complex64")), "complex"),
    ],
)
def test_other_files_are_named_as_what_they_are(name, write, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_rgb(tmp_path / name)
