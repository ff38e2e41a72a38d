"""Folding is compared with NumPy beside extracting, in test_patch_extract.py."""

import numpy as np
import pytest

from keras_landmarks.layers import PatchExtract, PatchFold
from tests.backends import to_numpy
from tests.layer_check import check_layer


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (7, 9)),
        ({"padding": "same"}, (6, 8)),
        ({"padding": 1}, (5, 7)),
        ({"output_size": (8, 9)}, (8, 9)),
    ],
)
def test_output_size(options, size):
    assert PatchFold(3, strides=2, **options)(np.ones((1, 3, 4, 18))).shape == (1, *size, 2)


def test_an_empty_batch_gives_an_empty_batch():
    patches = PatchExtract(3)(np.ones((0, 5, 6, 2)))
    assert (patches.shape, PatchFold(3)(patches).shape) == ((0, 3, 4, 18), (0, 5, 6, 2))


def test_patches_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"9 \* channels"):
        PatchFold(3)(np.ones((1, 3, 4, 10)))
    with pytest.raises(ValueError, match="does not have a grid"):
        PatchFold(3, output_size=(6, 5))(np.ones((1, 3, 4, 9)))


@pytest.mark.tensorflow
def test_a_transposed_grid_fails_when_sizes_are_unknown():
    import tensorflow as tf

    layer = PatchFold(3, output_size=(6, 5))
    function = tf.function(layer, input_signature=[tf.TensorSpec([None, None, None, 9])])
    with pytest.raises(tf.errors.InvalidArgumentError):
        function(tf.ones((1, 3, 4, 9)))


@pytest.mark.parametrize(
    "shapes", [[(2, 7, 6, 3), (1, 8, 9, 3)], [(2, 5, 6, 7, 2), (1, 6, 5, 4, 2)]]
)
def test_layer_check(shapes, rng, tmp_path):
    options = {"size": 3, "strides": 2, "padding": "same"}
    images = [rng.normal(size=shape).astype("float32") for shape in shapes]
    cases = [
        (to_numpy(PatchExtract(**options)(image)), image)[: 6 - image.ndim] for image in images
    ]
    # The image that lends its size has no gradient, which the 3D case covers.
    differentiable = len(cases[0]) == 1
    check_layer(
        lambda: PatchFold(**options, reduction="mean"),
        cases,
        tmp_path,
        differentiable=differentiable,
    )
