import numpy as np
import pytest
from keras import layers

from keras_landmarks.layers import FullyConvHead
from tests.backends import to_numpy
from tests.layer_check import check_layer
from tests.patch_reference import classifier, patches_of


@pytest.mark.parametrize(("size", "dilation"), [((3, 2), (2, 3)), ((2, 3, 2), (3, 1, 2))])
def test_takes_over_flatten_and_dense(size, dilation, rng):
    stack = classifier(
        (*size, 4), layers.Flatten(), layers.Dense(5, "relu"), layers.Dense(3, "softmax")
    )
    images = rng.normal(size=(2, *(7, 8, 6)[: len(size)], 4)).astype("float32")
    head = FullyConvHead(3, size, hidden_units=[5], dilation_rate=dilation, activation="softmax")
    head.build(images.shape)
    head.set_weights(stack.get_weights())
    patches = patches_of(images, size, 1, dilation)
    expected = np.reshape(
        to_numpy(stack(patches.reshape(-1, *size, 4))), (*patches.shape[: images.ndim - 1], 3)
    )
    np.testing.assert_allclose(to_numpy(head(images)), expected, atol=1e-5)


def test_a_window_larger_than_the_map_is_refused():
    with pytest.raises(ValueError, match="larger than the input"):
        FullyConvHead(2, 3, dilation_rate=2)(np.ones((1, 4, 9, 1)))


@pytest.mark.parametrize(
    "shapes", [[(2, 7, 6, 3), (1, 8, 9, 3)], [(2, 5, 6, 7, 2), (1, 6, 5, 8, 2)]]
)
def test_layer_check(shapes, rng, tmp_path):
    cases = [(rng.normal(size=shape).astype("float32"),) for shape in shapes]
    options = {"hidden_units": [4], "dilation_rate": 2, "activation": "softmax"}
    check_layer(lambda: FullyConvHead(3, 3, **options), cases, tmp_path)
