from types import SimpleNamespace

import pytest

from keras_landmarks._tasks.recipe import TrainingSettings
from keras_landmarks._workflows.splitting import split_examples, stored_split


def examples(*groups, teaches=("all",), is_validation=False):
    return [
        SimpleNamespace(group=group, teaches=set(teaches), is_validation=is_validation)
        for group in groups
    ]


def groups_of(split):
    return [[example.group for example in part] for part in (split.trained, split.held_back)]


@pytest.mark.parametrize("seed", range(5))
def test_a_group_is_never_divided(seed):
    training = TrainingSettings(held_back=0.4, seed=seed)
    trained, held = groups_of(split_examples(examples(*"abcdeabcdeaa"), training, None))
    assert len(set(held)) == 2 and not set(held) & set(trained) and len(trained + held) == 12


def test_the_data_sets_own_validation_part_is_used():
    given = examples(*"abc") + examples("d", is_validation=True)
    assert groups_of(split_examples(given, TrainingSettings(), None)) == [list("abc"), ["d"]]


def test_both_sides_get_labelled_and_empty_scenes():
    given = examples(*"yz", teaches=()) + examples(*"ab")
    split = split_examples(given, TrainingSettings(), None)
    for part in (split.trained, split.sample.chosen()):
        assert [bool(example.teaches) for example in part] == [True, False]


def test_no_more_than_the_limit_are_held_back():
    split = split_examples(examples(*"abcdefgh"), TrainingSettings(held_back=0.5), 2)
    assert (len(split.trained), len(split.held_back), split.is_disjoint) == (6, 2, True)


def test_a_lone_example_is_scored_as_training_data():
    split = split_examples(examples("a"), TrainingSettings(), None)
    assert (groups_of(split), split.scored_on) == ([["a"], ["a"]], "its own training data")


def test_a_run_that_divided_a_file_listed_twice_keeps_its_split():
    given = [SimpleNamespace(id=name) for name in "abac"]
    split = stored_split(given, [["a", "b"], ["a", "c"]])
    assert list(map(id, split.trained + split.held_back)) == list(map(id, given))
    assert stored_split(given, [["a", "b"], ["c"]]) is None
