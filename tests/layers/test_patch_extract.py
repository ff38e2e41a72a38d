import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_landmarks.layers import PatchExtract, PatchFold
from tests.backends import BACKEND, compiled, gradients, to_numpy
from tests.layer_check import check_layer
from tests.patch_reference import folded, patches_of


def numbered(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def of_unknown_size(function, rank, channels):
    """Only TensorFlow traces a function without its sizes."""
    if BACKEND != "tensorflow":
        return compiled(function)
    import tensorflow as tf

    spec = tf.TensorSpec([None] * (rank + 1) + [channels])
    return tf.function(function, input_signature=[spec], autograph=False)


@st.composite
def layouts(draw):
    rank = draw(st.sampled_from([2, 3]))
    size, strides, dilation = (draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(3))
    padding = draw(st.sampled_from(["valid", "same", 1, (2, 0, 1)[:rank]]))
    lengths = draw(st.tuples(*[st.integers(7, 10)] * rank))
    return (2, *lengths, draw(st.integers(1, 3))), (size, strides, dilation, padding)


@settings(max_examples=12)
@given(layouts(), st.booleans())
def test_extracting_and_folding_match_numpy(layout, flatten):
    shape, arguments = layout
    options = dict(zip(("size", "strides", "dilation_rate", "padding"), arguments, strict=True))
    images = numbered(*shape)
    expected = patches_of(images, *arguments)
    if flatten:
        expected = expected.reshape(*expected.shape[: len(shape) - 1], -1)

    def both(images):
        patches = PatchExtract(**options, flatten=flatten)(images)
        return patches, *(
            PatchFold(**options, reduction=r)(patches, images) for r in ("sum", "mean")
        )

    covered = folded(np.ones_like(expected), shape, *arguments) > 0
    for function in (both, of_unknown_size(both, len(shape) - 2, shape[-1])):
        patches, summed, averaged = to_numpy(function(keras.ops.convert_to_tensor(images)))
        np.testing.assert_array_equal(patches, expected)
        np.testing.assert_array_equal(summed, folded(expected, shape, *arguments))
        np.testing.assert_allclose(averaged, images * covered, rtol=1e-6)


def test_compiled_patches_and_their_sums_are_exact():
    images, layout = numbered(2, 9, 12, 3), ((2, 3), (2, 1), (3, 2), "same")
    options = dict(zip(("size", "strides", "dilation_rate", "padding"), layout, strict=True))
    patches = to_numpy(compiled(PatchExtract(**options, flatten=False))(images))
    np.testing.assert_array_equal(patches, patches_of(images, *layout))
    summed = to_numpy(compiled(PatchFold(**options))(patches, images))
    np.testing.assert_array_equal(summed, folded(patches, images.shape, *layout))


@pytest.mark.tensorflow
@pytest.mark.parametrize("padding", ["VALID", "SAME"])
def test_gives_what_tensorflow_gives(padding):
    import tensorflow as tf

    images = numbered(2, 9, 12, 3)
    expected = tf.image.extract_patches(images, [1, 2, 3, 1], [1, 2, 3, 1], [1, 3, 2, 1], padding)
    layer = PatchExtract((2, 3), strides=(2, 3), dilation_rate=(3, 2), padding=padding)
    np.testing.assert_array_equal(layer(images), expected)


def test_a_flat_patch_is_ordered_row_column_channel():
    image = np.fromfunction(
        lambda _, row, column, channel: 100 * row + 10 * column + channel, (1, 2, 2, 2)
    )
    assert to_numpy(PatchExtract(2)(image)).ravel().tolist() == [0, 1, 10, 11, 100, 101, 110, 111]


def test_the_order_maps_to_torch_unfold_and_fold():
    # What torch gives for unfold(arange(12).reshape(1, 2, 2, 3), 2), and for fold of that.
    unfolded = [[[0, 1], [1, 2], [3, 4], [4, 5], [6, 7], [7, 8], [9, 10], [10, 11]]]
    refolded = [[[[0, 2, 2], [3, 8, 5]], [[6, 14, 8], [9, 20, 11]]]]
    patches = to_numpy(PatchExtract(2, flatten=False)(numbered(1, 2, 2, 3).transpose(0, 2, 3, 1)))
    np.testing.assert_array_equal(patches.transpose(0, 5, 3, 4, 1, 2).reshape(1, 8, 2), unfolded)
    patches = np.reshape(unfolded, (1, 2, 2, 2, 1, 2)).transpose(0, 4, 5, 2, 3, 1)
    np.testing.assert_array_equal(to_numpy(PatchFold(2)(patches)).transpose(0, 3, 1, 2), refolded)


def test_strides_of_the_size_are_pixel_shuffle():
    images = numbered(2, 4, 6, 8)
    to_depth = images.reshape(2, 2, 2, 3, 2, 8).swapaxes(2, 3).reshape(2, 2, 3, 32)
    to_space = images.reshape(2, 4, 6, 2, 2, 2).swapaxes(2, 3).reshape(2, 8, 12, 2)
    np.testing.assert_array_equal(to_numpy(PatchExtract(2, strides=2)(images)), to_depth)
    np.testing.assert_array_equal(to_numpy(PatchFold(2, strides=2)(images)), to_space)
    # torch's pixel_shuffle reads its channels as (channel, row, column).
    reordered = numbered(1, 1, 1, 8).reshape(1, 1, 1, 2, 2, 2).transpose(0, 1, 2, 4, 5, 3)
    shuffled = to_numpy(PatchFold(2, strides=2)(reordered)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(shuffled, [[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]])


@pytest.mark.parametrize("rank", [2, 3])
def test_the_gradient_counts_patches_when_sizes_are_unknown(rank):
    total = of_unknown_size(lambda x: keras.ops.sum(PatchExtract(2)(x)), rank, 1)
    found = gradients(total, np.ones((1, *[3] * rank, 1), "float32"))[0].squeeze()
    plane = np.array([[1, 2, 1], [2, 4, 2], [1, 2, 1]])
    np.testing.assert_array_equal(found, plane if rank == 2 else [plane, 2 * plane, plane])


def test_large_patches_of_a_large_image_and_their_gradients(rng):
    """On PyTorch the result has its own allocator, and JAX adds up this many cells by a scatter."""
    images, layout = numbered(1, 40, 41, 48), ((5, 4), 1, (1, 2), "same")
    options = dict(zip(("size", "strides", "dilation_rate", "padding"), layout, strict=True))
    extract, fold = PatchExtract(**options, flatten=False), PatchFold(**options)
    patches = patches_of(images, *layout)
    np.testing.assert_array_equal(to_numpy(extract(images)), patches)
    weights = rng.integers(9, size=patches.shape).astype("float32")
    (to_images,) = gradients(lambda x: keras.ops.vdot(extract(x), weights), images)
    np.testing.assert_array_equal(to_images, folded(weights, images.shape, *layout))
    (to_patches,) = gradients(lambda x: keras.ops.vdot(fold(x), images), weights)
    np.testing.assert_array_equal(to_patches, patches)


@pytest.mark.skipif(BACKEND != "torch", reason="is about PyTorch's transformations")
def test_torch_can_map_trace_and_overwrite_large_patches():
    import torch

    layer, images = PatchExtract(3), torch.rand(2, 1, 40, 40, 96, requires_grad=True)
    expected = layer(images[:, 0])
    assert torch.equal(torch.vmap(layer)(images)[:, 0], expected)
    assert torch.equal(torch.compile(layer.call, backend="aot_eager")(images[:, 0]), expected)
    expected.mul_(2).sum().backward()
    assert images.grad.max() == 18


def test_one_nan_stays_one_nan_in_each_patch():
    image = np.ones((1, 3, 3, 1), "float32")
    image[0, 1, 1] = np.nan
    patches = to_numpy(PatchExtract(2)(image))
    np.testing.assert_array_equal(np.isnan(patches).sum(-1), np.ones((1, 2, 2)))


def test_integers_stay_integers():
    assert to_numpy(PatchExtract(2, padding=1)(np.ones((1, 3, 3, 1), "uint8"))).dtype == "uint8"


def test_a_patch_larger_than_the_image_is_an_error_or_an_empty_grid():
    layer = PatchExtract(5)
    with pytest.raises(ValueError, match="larger than the input"):
        layer(numbered(1, 3, 8, 1))
    if BACKEND == "tensorflow":
        assert of_unknown_size(layer, 2, 1)(numbered(1, 3, 8, 1)).shape == (1, 0, 4, 25)


@pytest.mark.parametrize(
    "options", [{"size": 0}, {"size": 2.5}, {"size": [1, 3, 3, 1]}, {"size": 3, "padding": "full"}]
)
def test_wrong_arguments_are_shown(options):
    with pytest.raises(ValueError, match="Received"):
        PatchExtract(**options)


@pytest.mark.parametrize(
    "shapes", [[(2, 7, 6, 3), (1, 8, 9, 3)], [(2, 5, 6, 7, 2), (1, 6, 5, 4, 2)]]
)
def test_layer_check(shapes, rng, tmp_path):
    cases = [(rng.normal(size=shape).astype("float32"),) for shape in shapes]
    options = {"strides": 2, "dilation_rate": 2, "padding": "same", "flatten": len(shapes[0]) == 4}
    check_layer(lambda: PatchExtract(2, **options), cases, tmp_path)
