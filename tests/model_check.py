"""The check that every model passes: what a user of Keras takes for granted."""

import keras
import numpy as np
import pytest

from keras_landmarks.metrics import MeanDistance
from keras_landmarks.models._task_model import TaskModel
from tests.backends import BACKEND, to_numpy
from tests.layer_check import assert_same, channels_first


def check_model(make_model, inputs, labels, folder, *, loss=None, atol=1e-4):
    """Checks a global `channels_first`, cloning, sample weights, keyed metrics, ragged labels, and
    going on with training after reloading.

    `make_model` builds a small model without regularisers. `inputs` and `labels` are arrays, or
    dictionaries of them, with two or more examples whose labels differ. A plain functional model
    needs a `loss`. Everything runs on that one batch, so each step is compiled once.
    """
    model = make_model()
    expected = model.predict_on_batch(inputs)
    with channels_first():
        clone = keras.models.clone_model(make_model())
        clone.set_weights(model.get_weights())
        assert_same(clone.predict_on_batch(inputs), expected, atol, "a clone under channels_first")
    assert type(clone) is type(model)
    assert getattr(clone, "metadata", None) == getattr(model, "metadata", None)

    measured = _has_points(labels) and _has_points(expected)
    metrics = {"points": [MeanDistance()]} if measured else None
    weighted = {"points": [MeanDistance(name="weighted")]} if measured else None
    clone.compile(keras.optimizers.SGD(1e-3), loss=loss, metrics=metrics, weighted_metrics=weighted)
    logs = _check_weights_in_evaluate(clone, inputs, labels)
    if measured:
        distances = np.linalg.norm(expected["points"] - labels["points"], axis=-1)
        for name, wanted in (("mean_distance", distances), ("weighted", distances[0])):
            (found,) = (value for key, value in logs.items() if key.endswith(name))
            assert found == pytest.approx(np.nanmean(wanted), rel=1e-3, abs=atol), name
    _check_weights_in_fit(clone, inputs, labels)
    if isinstance(model, TaskModel):
        _check_ragged_labels(clone, inputs, labels)

    clone.save(folder / "trained.keras")
    with channels_first():
        reloaded = keras.saving.load_model(folder / "trained.keras")
        np.testing.assert_equal(_state(reloaded), _state(clone))
        reloaded.set_weights(model.get_weights())
        assert_same(
            reloaded.predict_on_batch(inputs), expected, atol, "loaded under channels_first"
        )


def _has_points(tensors):
    return isinstance(tensors, dict) and isinstance(tensors.get("points"), np.ndarray)


def _state(model):
    return to_numpy([*model.weights, *model.optimizer.variables])


def _count(inputs):
    return len(keras.tree.flatten(inputs)[0])


def _check_weights_in_evaluate(model, inputs, labels):
    """Returns the logs for a weight on the first example alone."""
    first = np.eye(_count(inputs), dtype="float32")[0]

    def evaluate(labels, weights):
        return model.evaluate(inputs, labels, sample_weight=weights, verbose=0, return_dict=True)

    logs = evaluate(labels, first)
    assert logs["loss"] > 0
    assert evaluate(labels, 0 * first)["loss"] == 0
    assert evaluate(labels, 3 * first)["loss"] == pytest.approx(3 * logs["loss"], rel=1e-4)
    relabelled = keras.tree.map_structure(lambda x: np.repeat(x[:1], len(x), 0), labels)
    assert evaluate(relabelled, first)["loss"] == pytest.approx(logs["loss"], rel=1e-5)
    return logs


def _check_weights_in_fit(model, inputs, labels):
    before = to_numpy(model.trainable_weights)
    for weight in (0, 1):
        weights = np.full(_count(inputs), weight, "float32")
        (loss,) = model.fit(inputs, labels, sample_weight=weights, verbose=0).history["loss"]
        after = to_numpy(model.trainable_weights)
        assert all(np.isfinite(values).all() for values in after)
        assert (loss > 0) == bool(weight)
        assert all(map(np.array_equal, before, after)) == (not weight)


def _check_ragged_labels(model, inputs, labels):
    """The first example loses its last row. That is padded, or else the message says how."""
    lists = {key: [values[0, :-1], *values[1:]] for key, values in labels.items()}
    forms = [lists]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        forms.append({key: tf.ragged.stack(rows) for key, rows in lists.items()})
    padded = {key: values.astype("float32") for key, values in labels.items()}
    for values in padded.values():
        values[0, -1] = np.nan
    options = {"sample_weight": np.ones(_count(inputs), "float32"), "verbose": 0}
    for ragged in forms:
        if model.labels_list_objects:
            assert model.evaluate(inputs, ragged, **options) == model.evaluate(
                inputs, padded, **options
            )
            assert np.isfinite(model.fit(inputs, ragged, **options).history["loss"])
        else:
            with pytest.raises(ValueError, match="Pad them with NaN"):
                model.fit(inputs, ragged, **options)
