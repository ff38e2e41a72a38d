import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageOps

from keras_landmarks._errors import InputError
from keras_landmarks.io.images import find_images, image_size, read_image, read_rgb, to_8_bits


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
def test_images_are_turned_upright(orientation, rng, tmp_path):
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


@pytest.mark.parametrize(
    ("deep", "expected"),
    [
        (np.uint16([0, 257, 30 * 257]), [0, 1, 30]),
        (np.uint16([0, 256, 30 * 256]), [0, 1, 30]),
        (np.uint16([0, 1, 30]), [0, 1, 30]),
        (np.uint16([0, 2049, 4095]), [0, 128, 255]),
        (np.float32([-1, np.nan, 0.2]), [0, 0, 51]),
        (np.uint16([0, 0, 0]), [0, 0, 0]),
    ],
)
def test_deep_images_are_scaled_by_the_bits_that_they_use(deep, expected):
    assert to_8_bits(deep.reshape(1, 3, 1)).ravel().tolist() == expected


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_file_cut_short_is_named(name, kept, rng, tmp_path):
    path = tmp_path / name
    Image.fromarray(rng.integers(256, size=(40, 40), dtype="uint8")).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_image(path)


def test_a_stack_is_refused_and_not_read_as_its_first_plane(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 5, 7), "uint16"), imagej=True)
    pages = [Image.new("L", (7, 5))] * 2
    pages[0].save(tmp_path / "b.tif", save_all=True, append_images=pages[1:])
    for name in ("a.tif", "b.tif"):
        with pytest.raises(InputError, match="stack of images"):
            read_image(tmp_path / name)


def test_finds_images_in_any_letter_case_but_not_hidden_ones(tmp_path):
    for name in ("b.PNG", "a.tiff", "._a.tiff", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images(tmp_path)] == ["a.tiff", "b.PNG"]
