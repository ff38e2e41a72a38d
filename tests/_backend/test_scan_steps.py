import keras
import numpy as np
import pytest

from keras_landmarks._backend import scans
from keras_landmarks._geometry.tensor_affines import floats
from tests.backends import to_numpy


def test_a_layer_called_as_a_step_keeps_its_state_its_penalties_and_its_freezing():
    norm = keras.layers.BatchNormalization(momentum=0.5)
    layers = [keras.layers.ActivityRegularization(l1=1), norm, keras.layers.Dropout(0.5)]
    model, inputs = keras.Sequential([keras.Input((40,)), *layers]), floats([[1] * 40, [3] * 40])

    def step(training):
        with keras.StatelessScope(state, collect_losses=True) as scope:
            outputs = scans.call_layer(model, inputs, training=training)
        state[:] = [(variable, scope.get_current_value(variable)) for variable, _ in state]
        mean = scope.get_current_value(norm.moving_mean)
        return to_numpy(outputs), float(mean[0]), [float(loss) for loss in scope.losses]

    state = [(variable, variable.value) for variable in model.variables]
    first, second = step(True), step(True)
    assert not np.array_equal(first[0], second[0])
    assert [first[1], second[1], step(False)[1]] == [1, 1.5, 1.5]
    assert first[2] == second[2] == [pytest.approx(80)]
    norm.trainable = False
    assert step(True)[1] == 1.5
