import io
import struct
import zlib
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from keras_landmarks._export.saved_model.bytes_signature import bytes_signature
from keras_landmarks._tasks.inputs.image_units import read_for
from keras_landmarks.io.images.read import read_rgb
from tests.deep_images import SPOILS, cells

pytestmark = pytest.mark.filterwarnings("ignore:.*(alpha channel|was trained on values)")

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 256, (21, 34, 4), np.uint8)
DEEP = RNG.integers(0, 2**16, (21, 34, 4), np.uint16)
RGB = Image.fromarray(NOISE[..., :3])


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def deep(pixels):
    return imagecodecs.png_encode(np.ascontiguousarray(pixels))


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x10F: "a camera", 0x112: orientation})
    return tags.tobytes()


def with_text(key, text, method, packed):
    info = PngImagePlugin.PngInfo()
    getattr(info, method)(key, text, zip=packed)
    return saved(RGB, "PNG", pnginfo=info)


def png_chunk(kind, content):
    body = kind + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def png_claiming(width, height):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return PNG[:8] + header + PNG[33:]


def jpeg_claiming(width, height):
    size = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:size] + struct.pack(">HH", height, width) + JPEG[size + 4 :]


PNG, JPEG = saved(RGB, "PNG"), saved(RGB, "JPEG")
XMP = '<x:xmpmeta title="é"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
PROFILE = f"\nexif\n{len(exif(8)):8}\n{exif(8).hex()[:72]}\n{exif(8).hex()[72:]}\n"
FILES = {
    **{f"png {mode}": saved(RGB.convert(mode), "PNG") for mode in ("1", "L", "P", "RGB")},
    "png LA": saved(Image.fromarray(NOISE[..., :2]), "PNG"),
    "png RGBA": saved(Image.fromarray(NOISE), "PNG"),
    "png of 4 colours": saved(RGB.quantize(4), "PNG", bits=2, transparency=1),
    "png with a clear grey": saved(RGB.convert("L"), "PNG", transparency=int(NOISE[0, 0, 0])),
    "png of grey as RGB": saved(RGB.convert("L").convert("RGB"), "PNG"),
    "png with gamma": PNG[:33] + png_chunk(b"gAMA", struct.pack(">I", 100_000)) + PNG[33:],
    **{f"16 bits, {count} channels": deep(DEEP[..., :count]) for count in (1, 2, 3, 4)},
    "12 bits in 16": deep(DEEP[..., 0] >> 4),
    **{name: deep(spoil(cells())) for name, spoil in SPOILS.items()},
    "8 bits x 256 with bars": deep(SPOILS["two bars"](cells(200) * 256)),
    "a deep row": deep(DEEP[:1, :, 0] >> 6),
    "a deep drawing": deep(np.uint16([[9, 900, 65535]]).repeat(3, 0).repeat(3, 1)),
    **{f"deep and flat at {k}": deep(np.full((4, 4), k, "uint16")) for k in (0, 700, 65535)},
    **{f"8 bits x {k}": deep(NOISE[..., 0] // 2 * np.uint16(k)) for k in (1, 256, 257)},
    **{f"jpeg subsampling {k}": saved(RGB, "JPEG", subsampling=k) for k in range(3)},
    "jpeg grey": saved(RGB.convert("L"), "JPEG"),
    "jpeg progressive": saved(RGB, "JPEG", progressive=True),
    "jpeg with fill bytes": JPEG[:20] + b"\xff\xff" + saved(RGB, "JPEG", exif=exif(6))[20:],
    "jpeg with a thumbnail": saved(RGB, "JPEG", exif=exif(1) + jpeg_claiming(60000, 60000)),
    **{f"jpeg turned {k}": saved(RGB, "JPEG", exif=exif(k, "<>"[k % 2])) for k in range(10)},
    "jpeg turned in XMP": saved(RGB, "JPEG", xmp=XMP.encode()),
    "jpeg with both": saved(RGB, "JPEG", xmp=XMP.encode(), exif=exif(3)),
    "png turned": saved(RGB, "PNG", exif=exif(5)),
    "png turned in XMP": with_text("XML:com.adobe.xmp", XMP, "add_itxt", False),
    "png turned in packed XMP": with_text("XML:com.adobe.xmp", XMP, "add_itxt", True),
    "png turned in text": with_text("Raw profile type exif", PROFILE, "add_text", False),
    "png turned in packed text": with_text("Raw profile type exif", PROFILE, "add_text", True),
}


def serve(shape, dtype, metadata=None, function=lambda images: {"pixels": images + 0}, **specs):
    specs["images"] = tf.TensorSpec(shape, dtype, "images")
    traced = tf.function(lambda **inputs: function(**inputs), autograph=False)
    concrete = traced.get_concrete_function(**specs)
    letterboxes = "keypoints" in concrete.structured_outputs
    signature = bytes_signature(concrete, metadata or {}, letterboxes=letterboxes)
    return signature and (
        lambda files, **others: signature(images_bytes=tf.constant(files, tf.string), **others)
    )


@pytest.fixture(scope="module")
def rgb():
    return serve((None, None, None, 3), "uint8")


def test_a_file_gives_the_pixels_that_pose_prediction_reads(rgb, tmp_path):
    for name, contents in FILES.items():
        (tmp_path / "image").write_bytes(contents)
        expected = read_rgb(tmp_path / "image")[None]
        np.testing.assert_array_equal(rgb([contents])["pixels"], expected, name, strict=True)


@pytest.mark.parametrize(
    ("channels", "dtype", "metadata"),
    [
        (1, "uint8", {}),
        (1, "float32", {"intensity_range": [90, 4000]}),
        (3, "float32", {"intensity_range": [0.01, 0.9]}),
        (3, "float32", {"input_range": [-1, 1]}),
        (1, "float32", {"input_range": [0, 4095]}),
        (3, "float32", {"stored_values": True}),
    ],
)
def test_a_file_gives_the_values_that_pixel_prediction_reads(channels, dtype, metadata, tmp_path):
    shape = (None, None, None, channels)
    served = serve(shape, dtype, metadata)
    predictor = SimpleNamespace(inputs={"images": (shape, np.dtype(dtype))}, metadata=metadata)
    for name, contents in FILES.items():
        (tmp_path / "image").write_bytes(contents)
        found = served([contents])["pixels"].numpy()[0]
        expected = np.broadcast_to(read_for(predictor, tmp_path / "image"), found.shape)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6, err_msg=name)


def test_answers_of_different_sizes_are_padded_with_zeros(rgb):
    wide, tall = rgb([PNG, FILES["png turned"]])["pixels"].numpy()
    np.testing.assert_array_equal(wide, np.pad(RGB, [(0, 13), (0, 0), (0, 0)]))
    np.testing.assert_array_equal(tall, wide.swapaxes(0, 1))


def test_a_dense_model_runs_in_strips_without_seams(monkeypatch):
    def sum_of_patch(images):
        return {"sums": tf.nn.conv2d(images, tf.ones([4, 3, 3, 1]), 1, "SAME")}

    monkeypatch.setattr("keras_landmarks._export.saved_model.bytes_signature.STRIP_PIXELS", 170)
    metadata = {"patch_size": [4, 3], "padding": "same", "input_range": [0, 255]}
    served = serve((None, None, None, 3), "float32", metadata, sum_of_patch)
    expected = sum_of_patch(NOISE[None, ..., :3].astype("float32"))["sums"]
    np.testing.assert_array_equal(served([PNG])["sums"], expected)


REFUSED = {
    "no image": [],
    "Image 1 is neither": [PNG, b""],
    "Image 0 is neither": [saved(RGB, "GIF")],
    "Image 0 is damaged": [JPEG[:100]],
    "Image 1 is damaged": [JPEG, PNG[:30]],
    "Invalid JPEG": [JPEG[:-200]],
    "Invalid PNG": [PNG[:-200]],
    "no 8-bit grey or RGB JPEG": [saved(RGB.convert("CMYK"), "JPEG")],
    "65000 x 60000 pixels, more than the limit": [jpeg_claiming(65000, 60000)],
    "4294967295 x 4294967295 pixels, more than the limit": [png_claiming(2**32 - 1, 2**32 - 1)],
    "1 x 70000 pixels, more than the limit": [png_claiming(1, 70_000)],
    "Send fewer": [png_claiming(1, 60_000), png_claiming(60_000, 1)],
    "compressed metadata": [
        with_text("Raw profile type exif", RNG.bytes(200_000).hex(), "add_text", True)
    ],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(rgb, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        rgb(REFUSED[cause])


def test_fixed_sizes_and_further_inputs():
    def weigh(images, weights):
        return {"sums": tf.reduce_sum(tf.cast(images, tf.float32), [1, 2, 3]) * weights}

    served = serve((2, 21, 34, 3), "uint8", None, weigh, weights=tf.TensorSpec([2], name="weights"))
    total = NOISE[..., :3].sum()
    for weights, expected in [([1.0, 2, 3], [1, 2, 3]), ([2.0], [2, 2, 2])]:
        sums = served([PNG] * 3, weights=tf.constant(weights))["sums"]
        np.testing.assert_array_equal(sums, np.multiply(expected, total))
    with pytest.raises(tf.errors.InvalidArgumentError, match="one for each image"):
        served([PNG] * 3, weights=tf.ones(2))
    with pytest.raises(tf.errors.InvalidArgumentError, match="is 21 x 34 pixels, but the model"):
        served([FILES["png turned"]], weights=tf.ones(1))


def test_other_models_get_none():
    assert serve((None, None, None, 4), "uint8") is None
    assert serve((None, None, None, None, 1), "float32") is None


@pytest.mark.parametrize("key", ["keypoints", "probabilities"])
def test_a_model_of_floats_gets_one_only_with_its_range(key):
    def served(metadata):
        return serve((None, 21, 34, 3), "float32", metadata, lambda images: {key: images + 0})

    assert served({}) is None
    found = served({"input_range": [0, 1]})([PNG])[key]
    np.testing.assert_allclose(found[0], NOISE[..., :3] / 255, atol=1e-6)
