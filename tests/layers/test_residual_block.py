import numpy as np
import pytest

from keras_landmarks.layers import ResidualBlock
from tests.backends import to_numpy
from tests.layer_check import check_layer


@pytest.mark.parametrize(
    ("grids", "options"),
    [
        ([(9, 8), (12, 7)], {"bottleneck": True, "strides": 2}),
        ([(9, 8, 7), (8, 10, 11)], {"padding": "valid", "strides": 2}),
    ],
)
def test_shared_check(grids, options, rng, tmp_path):
    cases = [(rng.normal(size=(2, *grid, 3)).astype("float32"),) for grid in grids]
    check_layer(lambda: ResidualBlock(8, **options), cases, tmp_path)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_adds_its_shortcut_and_the_branch_can_go_negative(bottleneck, rng):
    inputs = rng.uniform(2, 3, (1, 5, 6, 4)).astype("float32")
    block = ResidualBlock(4, bottleneck=bottleneck)
    block.build(inputs.shape)
    block.normalizations[-1].gamma.assign(np.zeros(4))
    block.normalizations[-1].beta.assign(np.full(4, -1.5))
    np.testing.assert_allclose(to_numpy(block(inputs)), inputs - 1.5, atol=1e-6)


@pytest.mark.parametrize("bottleneck", [False, True])
def test_valid_is_the_inside_of_same(bottleneck, rng):
    inputs = rng.normal(size=(1, 9, 10, 4)).astype("float32")
    same, valid = (ResidualBlock(8, bottleneck=bottleneck, padding=p) for p in ("same", "valid"))
    expected = to_numpy(same(inputs))
    valid.build(inputs.shape)
    valid.set_weights(same.get_weights())
    inside = slice(valid.margin, -valid.margin)
    np.testing.assert_allclose(to_numpy(valid(inputs)), expected[:, inside, inside], atol=1e-5)


def test_refuses_to_widen_without_a_projection():
    with pytest.raises(ValueError, match="needs 8 channels"):
        ResidualBlock(8, projection=False).build((1, 5, 5, 3))
