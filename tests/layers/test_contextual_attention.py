import runpy
from pathlib import Path

import numpy as np
import pytest
from keras import ops

from keras_landmarks.layers import ContextualAttention
from tests.backends import gradients, to_numpy
from tests.layer_check import check_layer
from tests.patch_reference import folded, patches_of


def reference(queries, keys, key_mask, values, size, strides, scale=10):
    layout = (size, strides, 1, "same")

    def rows(cells):
        patches = patches_of(cells, *layout)
        return patches.reshape(len(cells), np.prod(patches.shape[1 : cells.ndim - 1]), -1)

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    weights = np.exp(scale * unit(rows(queries)) @ unit(rows(keys)).transpose(0, 2, 1))
    weights *= ~rows(~key_mask[..., None]).any(-1)[:, None]
    mixed = weights / weights.sum(-1, keepdims=True) @ rows(values)
    shape = (*queries.shape[:-1], values.shape[-1])
    return folded(mixed, shape, *layout) / folded(np.ones_like(mixed), shape, *layout)


def case(rng, query_size, key_size, batch=2):
    def normal(size, channels):
        return rng.normal(size=(batch, *size, channels)).astype("float32")

    mask = rng.random((batch, *key_size)) > 0.04
    return normal(query_size, 3), normal(key_size, 3), mask, normal(key_size, 2)


@pytest.mark.parametrize(
    ("sizes", "size", "strides", "chunk_size"),
    [
        ([(7, 6), (5, 9)], 3, 1, 5),
        ([(7, 6), (8, 9)], (4, 3), 2, 512),
        ([(4, 3, 5), (3, 5, 4)], 2, 1, 16),
    ],
)
def test_matches_numpy(sizes, size, strides, chunk_size, rng):
    arguments = case(rng, *sizes)
    found = ContextualAttention(size, strides=strides, chunk_size=chunk_size)(*arguments)
    np.testing.assert_allclose(to_numpy(found), reference(*arguments, size, strides), atol=1e-4)


def test_the_gradient_is_the_slope_of_the_reference(rng):
    queries, keys, mask, values = case(rng, (5, 4), (4, 6))
    arrays = [queries, keys, values]
    directions = [rng.normal(size=array.shape) for array in arrays]

    def loss_at(step):
        q, k, v = (array + step * way for array, way in zip(arrays, directions, strict=True))
        return np.sum(np.sin(reference(q, k, mask, v, 3, 1)))

    def loss(q, k, v):
        return ops.sum(ops.sin(ContextualAttention(chunk_size=7)(q, k, mask, v)))

    slope = sum(
        np.sum(g * way) for g, way in zip(gradients(loss, *arrays), directions, strict=True)
    )
    assert slope == pytest.approx((loss_at(1e-5) - loss_at(-1e-5)) / 2e-5, rel=1e-3)


def test_an_image_without_usable_keys_gives_zeros_and_finite_gradients(rng):
    queries, keys, mask, _ = case(rng, (5, 4), (4, 6))
    mask[0], queries[:, :3] = False, 0
    layer = ContextualAttention()
    found = to_numpy(layer(queries, keys, mask))
    assert not np.any(found[0]) and np.any(found[1]) and np.isfinite(found).all()
    assert np.isfinite(gradients(lambda x: ops.sum(layer(x, keys, mask)), queries)).all()


def test_masked_keys_may_hold_anything(rng):
    queries, keys, mask, _ = case(rng, (5, 4), (8, 6))
    layer = ContextualAttention()
    holed = np.where(mask[..., None], keys, np.nan)
    np.testing.assert_array_equal(
        to_numpy(layer(queries, holed, mask[..., None])), to_numpy(layer(queries, keys, mask))
    )


def test_a_mask_of_another_size_is_refused(rng):
    queries, keys, mask, _ = case(rng, (5, 4), (8, 6))
    with pytest.raises(ValueError, match=r"key_mask must have the shape \(2, 8, 6\)"):
        ContextualAttention()(queries, keys, mask[:, :4])


def test_the_example_fills_its_hole():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "fill_hole.py")
    texture, known = example["woven_texture"](48), np.ones((48, 48), bool)
    known[18:30, 16:30] = False
    assert np.abs(example["fill"](texture, known) - texture)[~known].mean() < 0.1


def test_layer_check(rng, tmp_path):
    cases = [case(rng, (7, 6), (5, 9))[:3], case(rng, (4, 9), (6, 7), batch=1)[:3]]
    run = check_layer(lambda: ContextualAttention(chunk_size=16), cases, tmp_path)
    queries, keys, mask = cases[0]
    for outputs in run(queries, keys, np.zeros_like(mask)).values():
        np.testing.assert_array_equal(outputs["probabilities"], 0)
