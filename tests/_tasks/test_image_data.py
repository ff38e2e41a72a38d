import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.registry import task_named


@pytest.fixture(params=["pixels", "pose"])
def task(request):
    return task_named(request.param, "a test")


def test_flags_are_read_as_typed(task, tmp_path):
    flags = {"score_threshold": "0.4", "scale": ".5", "input_range": "-1, 1"}
    data = task.data_settings(tmp_path, flags)
    assert (data.score_threshold, data.scale, data.input_range) == (0.4, 0.5, (-1, 1))


@pytest.mark.parametrize(
    ("key", "value"), [("score_threshold", "50"), ("scale", "0"), ("input_range", "255")]
)
def test_a_value_that_cannot_be_meant_is_named(task, key, value, tmp_path):
    with pytest.raises(InputError, match=key):
        task.data_settings(tmp_path, {key: value})


@pytest.mark.parametrize("key", ["scale", "score_threshold"])
def test_training_does_not_pass_over_them(task, key, tmp_path):
    with pytest.raises(InputError, match=f"data.{key} is for predict"):
        task.training_examples(task.data_settings(tmp_path, {key: 0.5}), {})
