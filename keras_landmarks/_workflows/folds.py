"""Deals examples into the folds of a cross-validation. This is the same for every task."""

from dataclasses import replace

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.recipe import TrainingSettings
from keras_landmarks._tasks.task import Task
from keras_landmarks._workflows.trained_on import fingerprints


def fold_examples(
    task: Task, examples: list[Example], training: TrainingSettings
) -> list[list[Example]]:
    """Keeps together the examples of one group, and copies of one file under other names."""
    assert training.folds
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            key = leaders[key]
        return key

    contents = fingerprints(task, examples)
    for example, content in zip(examples, contents, strict=True):
        leaders[leader(f"file {content or example.source}")] = leader(example.group)
    by_leader: dict[str, list[Example]] = {}
    for example in examples:
        by_leader.setdefault(leader(example.group), []).append(example)
    groups = list(by_leader.values())
    if (count := sum(any(x.teaches for x in group) for group in groups)) < training.folds:
        raise InputError(
            f"{examples[0].source.parent} has {count} separate labelled examples, which is too few "
            f"for {training.folds} folds."
        )
    groups = [
        groups[index] for index in np.random.default_rng(training.seed).permutation(len(groups))
    ]
    # Labelled groups come first, so that every fold gets some, and the largest first among those.
    groups.sort(key=lambda group: (not any(x.teaches for x in group), -len(group)))
    folds: list[list[Example]] = [[] for _ in range(training.folds)]
    for group in groups:
        min(folds, key=len).extend(group)
    order = {example: place for place, example in enumerate(examples)}
    return [sorted(fold, key=order.__getitem__) for fold in folds]


def outside_fold(task: Task, examples: list[Example], training: TrainingSettings) -> list[Example]:
    """What the run of one fold may use. Without a fold, that is everything."""
    if training.fold is None:
        return examples
    if training.fold > (training.folds or 0):
        raise InputError("training.fold must be one of training.folds, counting from 1.")
    scored = set(fold_examples(task, examples, training)[training.fold - 1])
    rest = [example for example in examples if example not in scored]
    # Every example is scored once, so the data set's own validation part is dealt like the rest.
    return [replace(example, is_validation=False) for example in rest]
