import numpy as np
import pytest
from keras import ops

from keras_landmarks._backend import convolution
from keras_landmarks.layers import PlanarConv
from tests.backends import BACKEND, gradients, to_numpy
from tests.layer_check import check_layer
from tests.patch_reference import folded, patches_of


def test_shared_check(rng, tmp_path):
    cases = [(rng.normal(size=(2, *grid, 2)).astype("f"),) for grid in [(6, 7, 8), (9, 5, 7)]]
    check_layer(lambda: PlanarConv(3, 3, dilation_rate=2), cases, tmp_path)


@pytest.mark.parametrize("grid", [(7, 8), (7, 8, 9)])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (4, 2), (1, 1)])
def test_values_and_gradients_match_numpy(grid, size, stride, rng):
    inputs = rng.normal(size=(2, *grid, 3)).astype("float32")
    layer = PlanarConv(4, size, strides=stride, use_bias=False)
    layer.build(inputs.shape)
    kernel, window = to_numpy(layer.kernel), len(grid) + 1
    padded = np.pad(inputs, [(0, 0), *[((size - 1) // 2, size // 2)] * len(grid), (0, 0)])
    patches = patches_of(padded, size, stride)
    outputs = np.tensordot(patches, kernel, window)
    to_padded = folded(np.tensordot(np.cos(outputs), kernel, (-1, -1)), padded.shape, size, stride)
    inside = [slice((size - 1) // 2, (size - 1) // 2 + length) for length in grid]
    to_kernel = np.tensordot(patches, np.cos(outputs), [range(window)] * 2)

    def loss(inputs):
        return ops.sum(ops.sin(layer(inputs, training=True)))

    found = [
        to_numpy(layer(inputs, training=True)),
        *gradients(loss, inputs, weights=layer.weights),
    ]
    for got, expected in zip(found, [outputs, to_padded[:, *inside], to_kernel], strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-4)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow always stacks planes")
@pytest.mark.parametrize("options", [{}, {"strides": 2}, {"dilation_rate": 2, "padding": "valid"}])
def test_stacked_planes_give_what_the_native_convolution_gives(options, rng, monkeypatch):
    inputs = rng.normal(size=(2, 7, 8, 6, 3)).astype("float32")
    layer = PlanarConv(4, 3, **options)
    results = []
    for stacks in (False, True):
        monkeypatch.setattr(convolution, "stacks_planes", lambda *_, stacks=stacks: stacks)
        results.append(to_numpy(layer(inputs)))
    np.testing.assert_allclose(*results, atol=1e-5)
