import keras
import numpy as np
import pytest
from keras import layers as stock

from keras_landmarks.layers import VoteInstances
from keras_landmarks.layers._subvoxels import Subvoxels
from keras_landmarks.models import InstanceSegmenter, unet
from keras_landmarks.models._instance_network import context_of, instance_backbone
from tests.backends import to_numpy
from tests.drawn_objects import picture_of, touching_objects
from tests.layer_check import assert_same, every_runtime
from tests.model_check import check_model


def batch_of(grid, count, rng, objects=4):
    drawn = [touching_objects(grid, objects, (3.5, 5.5), rng) for _ in range(count)]
    images = np.stack([picture_of(depth, rng)[..., None] for _, depth in drawn])
    return images, np.stack([labels for labels, _ in drawn])


def pooled_unet():
    """As users write it: it takes only sizes that 4 divides."""
    images = keras.Input((None, None, 1))
    fine = stock.Conv2D(3, 3, padding="same")(images)
    coarse = stock.UpSampling2D(4)(stock.MaxPooling2D(4)(fine))
    return keras.Model(images, stock.Concatenate()([fine, coarse]))


def test_shared_check(rng, tmp_path):
    def make():
        backbone = unet((None, None, 1), widths=(4,), blocks=0)
        return InstanceSegmenter(backbone, max_instances=5, metadata={"stain": "DAPI"})

    images, labels = batch_of((13, 16), 2, rng)
    check_model(make, images, {"labels": labels}, tmp_path)


@pytest.mark.parametrize(
    ("make_backbone", "multiple"),
    [(pooled_unet, 4), (lambda: unet((None, None, None, 1), widths=(3,), blocks=0), 1)],
    ids=["pooled", "3D"],
)
def test_any_size_gives_the_same_objects_in_every_runtime(make_backbone, multiple, rng, tmp_path):
    keras.utils.set_random_seed(0)
    model = InstanceSegmenter(make_backbone(), min_size=1, min_score=0, max_instances=30)
    head = model.network.get_layer("head")
    head.set_weights([rng.normal(0, 0.3 * (x.ndim > 1), x.shape) for x in head.get_weights()])
    assert model.size_multiple == multiple and isinstance(model.decoder, VoteInstances)
    runtimes, rank = every_runtime(model, tmp_path), len(model.input.shape) - 2
    for shape in [(2, 9, 14, 7), (1, 12, 5, 6)]:
        images = rng.normal(size=(*shape[: rank + 1], 1)).astype("float32")
        expected = to_numpy(model(images))
        assert expected["labels"].shape == shape[: rank + 1] and expected["num_instances"].all()
        for name, runtime in runtimes.items():
            assert_same(runtime({"images": images}), expected, where=name)
    images[:] = 2
    for name, runtime in runtimes.items():
        assert not any(map(np.any, runtime({"images": images}).values())), name


@pytest.mark.parametrize("grid", [(5, 8), (4, 7, 3)], ids=len)
def test_each_cell_answers_for_its_own_voxels(grid, rng):
    rank = len(grid)
    cells = rng.random((2, *(-(-size // 3) for size in grid), 2, *[3] * rank), "float32")
    flat = cells.reshape(*cells.shape[: rank + 1], -1)
    voxels = to_numpy(Subvoxels(3)(flat, np.zeros((2, *grid, 1), "float32")))
    for at in np.ndindex(grid):
        cell, within = np.divmod(at, 3)
        np.testing.assert_array_equal(voxels[:, *at], cells[:, *cell, :, *within])


def test_a_backbone_that_loses_the_border_is_refused():
    backbone = keras.Sequential([keras.Input((None, None, 1)), stock.Conv2D(2, 5)])
    with pytest.raises(ValueError, match='padding="same"'):
        InstanceSegmenter(backbone, stride=1)


def test_the_tasks_backbone_sees_no_further_than_its_context(rng):
    widths = (4, 4, 4)
    backbone = instance_backbone(widths, intensity_range=(0, 1), dtype="float32", channels=1)
    backbone.set_weights([np.abs(x) for x in backbone.get_weights()])
    images = np.ones((9, 2, 160, 1), "float32")
    images[range(8), :, range(76, 84)] = 4
    features = to_numpy(backbone(images))
    changed = np.argwhere((features[:8] != features[8]).any(axis=(1, 3)).repeat(2, 1))
    furthest = np.abs(changed[:, 1] - 76 - changed[:, 0]).max()
    assert context_of(widths) - 8 <= furthest <= context_of(widths)


@pytest.mark.tensorflow
def test_fit_learns_to_tell_touching_balls_apart(rng):
    from keras_landmarks._tasks.pixels.instances.matching import match

    keras.utils.set_random_seed(0)
    model = InstanceSegmenter(unet((None, None, None, 1), widths=(24,)), object_size=9)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 320)))
    images, labels = batch_of((16, 16, 16), 80, rng)
    model.fit(images, {"labels": labels}, batch_size=2, epochs=8, verbose=0)
    images, labels = batch_of((19, 24, 27), 3, rng, objects=12)
    found = model.predict_on_batch(images)["labels"]
    assert np.mean([match(*pair).score() for pair in zip(found, labels, strict=True)]) > 0.8
