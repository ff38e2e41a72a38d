"""The training steps that the task models share, against Keras's own on the same network."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_landmarks.metrics import MeanDistance
from keras_landmarks.models._task_model import TaskModel
from tests.backends import BACKEND, to_numpy

POINTS = np.random.default_rng(0).normal(size=(8, 3, 2)).astype("float32")
LABELS = {"points": 2 * POINTS + 1}


class Decoder(layers.Layer):
    calls = 0

    def call(self, points):
        Decoder.calls += 1
        return {"points": points, "scores": ops.ones_like(points[..., 0])}


@keras.saving.register_keras_serializable("tests")
class Regressor(TaskModel):
    measured_output = "points"

    def __init__(self, network):
        inputs = keras.Input((3, 2))
        super().__init__(inputs, Decoder()(network(inputs)))

    def network_loss(self, inputs, labels, training, sample_weight=None):
        found = self.layers[1](inputs, training=training)
        weights = None if sample_weight is None else sample_weight[:, None]
        return keras.losses.MeanSquaredError()(labels["points"], found, weights)

    def get_config(self):
        return {"network": keras.saving.serialize_keras_object(self.layers[1])}


def linear():
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((3, 2)), layers.Dense(2)])


def stateful():
    """With penalties on weights and on activity, running statistics, a seed and a frozen layer."""
    keras.utils.set_random_seed(0)
    penalised = layers.Dense(8, kernel_regularizer="l2", activity_regularizer="l1", dtype="float32")
    rest = [layers.BatchNormalization(), layers.Dropout(0.3, seed=1)]
    return keras.Sequential(
        [keras.Input((3, 2)), penalised, *rest, layers.Dense(2, trainable=False)]
    )


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_the_steps_do_what_those_of_keras_do(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        ours, plain = Regressor(stateful()), stateful()
    finally:
        keras.config.set_dtype_policy("float32")
    ours.compile(keras.optimizers.SGD(0.05, momentum=0.5))
    plain.compile(keras.optimizers.SGD(0.05, momentum=0.5), "mse", jit_compile=ours.jit_compile)
    options = {"batch_size": 4, "epochs": 4, "shuffle": False, "verbose": 0}
    options |= {"sample_weight": np.linspace(0.5, 2, 8)[:, None], "validation_split": 0.5}
    found = ours.fit(POINTS, LABELS, **options).history
    expected = plain.fit(POINTS, LABELS["points"], **options).history
    for name in ("loss", "val_loss"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3)
    assert not np.allclose(ours.get_weights()[0], stateful().get_weights()[0], atol=0.01)
    for mine, theirs in zip(to_numpy(ours.variables), to_numpy(plain.variables), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-3)

    ours.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    assert isinstance(reloaded.optimizer, keras.optimizers.LossScaleOptimizer) == ("16" in policy)
    np.testing.assert_equal(*(to_numpy(x.optimizer.variables) for x in (reloaded, ours)))


def test_only_validation_decodes():
    model = Regressor(linear())
    model.compile()
    Decoder.calls = 0
    assert list(model.fit(POINTS, LABELS, verbose=0).history) == ["loss"]
    assert Decoder.calls == 0
    assert list(model.evaluate(POINTS, LABELS, verbose=0, return_dict=True)) == [
        "loss",
        "mean_distance",
    ]
    assert Decoder.calls > 0


def test_examples_of_weight_zero_leave_the_logs_as_they_are():
    model = Regressor(linear())
    model.compile()
    weights = np.repeat([1.0, 0], 4)
    found = model.evaluate(POINTS, LABELS, 4, sample_weight=weights, verbose=0)
    expected = model.evaluate(POINTS[:4], {"points": LABELS["points"][:4]}, verbose=0)
    assert found == pytest.approx(expected)


def test_metrics_go_to_the_outputs_that_their_keys_name():
    model = Regressor(linear())
    model.compile(metrics={"scores": ["mae"]}, weighted_metrics=[MeanDistance()])
    labels = {**LABELS, "scores": np.full((8, 3), 0.75)}
    logs = model.evaluate(POINTS, labels, verbose=0, return_dict=True)
    assert logs.keys() == {"loss", "scores_mae", "points_mean_distance"}
    assert logs["scores_mae"] == 0.25
    with pytest.raises(ValueError, match=r"need the labels \['scores'\]"):
        model.evaluate(POINTS, LABELS, verbose=0)
    with pytest.raises(ValueError, match=r"keys among \['points', 'scores'\]"):
        model.compile(metrics={"boxes": ["mae"]})


def test_only_jax_compiles_unasked_and_a_file_keeps_what_was_asked():
    model = Regressor(linear())
    assert model.jit_compile == (BACKEND == "jax")
    model.compile()
    assert model.jit_compile == (BACKEND == "jax")
    assert model.get_compile_config()["jit_compile"] == "auto"
    for asked in (True, False):
        model.compile(jit_compile=asked)
        assert model.jit_compile is keras.models.clone_model(model).jit_compile is asked
    model.layers[2].supports_jit = False
    model.compile()
    assert not model.jit_compile


def test_a_clone_function_is_obeyed():
    model = Regressor(linear())
    shared = keras.models.clone_model(model, clone_function=lambda layer: layer)
    assert type(shared) is Regressor and shared.weights[0] is model.weights[0]
    assert keras.models.clone_model(model).weights[0] is not model.weights[0]


class Halves(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return keras.tree.map_structure(lambda x: np.split(x, 2)[index], (POINTS, LABELS))


def test_every_source_of_batches_trains_alike():
    sources = [Halves(), (Halves()[index] for index in range(2))]
    if BACKEND == "torch":
        from torch.utils.data import DataLoader

        examples = [(x, {"points": y}) for x, y in zip(POINTS, LABELS["points"], strict=True)]
        sources.append(DataLoader(examples, batch_size=4))

    def trained(*data, **options):
        model = Regressor(linear())
        model.compile("sgd", **options)
        model.fit(*data, shuffle=False, steps_per_epoch=2, verbose=0)
        return model.get_weights()[0]

    expected = trained(POINTS, LABELS, 4, steps_per_execution=2)
    for source in sources:
        np.testing.assert_allclose(trained(source), expected, rtol=1e-5)


def test_mistakes_in_labels_and_weights_are_named():
    model = Regressor(linear())
    model.compile(run_eagerly=True)
    with pytest.raises(ValueError, match="labels in a dictionary"):
        model.train_on_batch(POINTS, POINTS)
    with pytest.raises(ValueError, match="one number for each example"):
        model.train_on_batch(POINTS, LABELS, np.ones((8, 3)))
    # TensorFlow raises an error of its own.
    with pytest.raises(Exception, match="the same for every key"):
        model.train_on_batch(POINTS, LABELS, {"points": np.ones(8), "scores": np.zeros(8)})
    batch = POINTS[:2], {"points": [POINTS[0], POINTS[1, :2]]}
    with pytest.raises(ValueError, match="Pad them with NaN"):
        model.fit((batch for _ in range(2)), shuffle=False, verbose=0)
    with pytest.raises(ValueError, match="Pad them with NaN"):
        model.tracked_loss(batch, training=True)
