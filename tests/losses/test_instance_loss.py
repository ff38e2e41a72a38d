import keras
import numpy as np
import pytest

from keras_landmarks.layers import VoteHead
from keras_landmarks.losses import InstanceLoss
from tests.backends import gradients
from tests.drawn_objects import perfect_votes, touching_objects


def votes_for(*label_maps):
    return dict(zip(("probabilities", "offsets"), perfect_votes(*label_maps), strict=True))


def reference(labels, said, offsets, object_size):
    rank, weights, losses = labels.ndim, np.zeros(labels.shape), np.zeros(labels.shape)
    unit_ball = np.pi * (1 if rank == 2 else 4 / 3)
    misses = np.linalg.norm(offsets - perfect_votes(labels)[1][0], axis=-1)
    for number in np.unique(labels[labels > 0]):
        own = labels == number
        weights[own] = (own.sum() / (unit_ball * (object_size / 2) ** rank) + 0.08) ** -0.5
        losses[own] = 2 * (weights * misses)[own] / ((own.sum() / unit_ball) ** (1 / rank) + 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(weights, 2), (5,) * rank)
    weights = np.where(labels > 0, weights, windows.max(tuple(range(rank, 2 * rank)))).clip(0.4)
    entropy = -np.log(np.where(labels > 0, said[..., 0], 1 - said[..., 0]))
    return 6 * np.mean(losses + weights * entropy * (labels >= 0))


@pytest.mark.parametrize("grid", [(19, 23), (9, 11, 13)], ids=len)
def test_it_is_the_references_whatever_numbers_the_objects_have(grid, rng):
    labels = np.stack([touching_objects(grid, 4, (2, 5), rng)[0] for _ in range(2)])
    labels[0, :3] = -1
    votes = {
        "probabilities": rng.uniform(0.05, 0.95, (2, *grid, 1)),
        "offsets": rng.normal(0, 2, (2, *grid, len(grid))),
    }
    wanted = np.mean([reference(*each, 7) for each in zip(labels, *votes.values(), strict=True)])
    huge = np.where(labels > 0, 2**31 - labels.astype("int64"), labels).astype("int32")
    floats = np.where(labels < 0, np.nan, labels)
    for form in (labels, {"labels": huge}, floats[..., None]):
        assert float(InstanceLoss(object_size=7)(form, votes)) == pytest.approx(wanted, rel=1e-3)


def test_perfect_votes_cost_nearly_nothing_and_joined_objects_cost_more(rng):
    labels = touching_objects((30, 30), 6, (4, 6), rng)[0]
    loss = InstanceLoss()
    assert float(loss(labels[None], votes_for(labels))) < 0.03
    assert float(loss(labels[None], votes_for(labels.clip(0, 1)))) > 1


@pytest.mark.parametrize("value", [0, -1, 1])
def test_one_value_everywhere_gives_finite_gradients(value):
    def loss(probabilities, offsets):
        votes = {"probabilities": probabilities, "offsets": offsets}
        return InstanceLoss()(np.full((1, 4, 5), value), votes)

    found = gradients(loss, np.zeros((1, 4, 5, 1), "float32"), np.zeros((1, 4, 5, 2), "float32"))
    assert all(np.isfinite(gradient).all() for gradient in found)
    assert any(map(np.any, found)) == (value >= 0)


def test_it_trains_a_plain_model(rng):
    images = keras.Input((None, None, 1))
    model = keras.Model(images, {"labels": VoteHead(1, radius=4)(images)})
    model.compile(keras.optimizers.Adam(0.1), loss={"labels": InstanceLoss()})
    labels = touching_objects((20, 24), 4, (3, 5), rng)[0][None]
    pixels = (labels > 0)[..., None].astype("float32")
    losses = model.fit(pixels, {"labels": labels}, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_labels_of_another_size_are_named():
    with pytest.raises(ValueError, match=r"Received: \(1, 4, 4\), \(1, 4, 5, 1\)"):
        InstanceLoss()(np.zeros((1, 4, 4)), votes_for(np.ones((4, 5), int)))
