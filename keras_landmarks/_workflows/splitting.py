"""Choosing which examples to hold back from training. This is the same for every task."""

from collections import defaultdict

import numpy as np

from keras_landmarks._tasks.examples import Example, Split
from keras_landmarks._tasks.recipe import TrainingSettings


def split_examples(examples: list[Example], training: TrainingSettings, most: int | None) -> Split:
    """Uses the data set's own validation part, or else holds back up to `most` at random."""
    if validation := [example for example in examples if example.is_validation]:
        return Split([example for example in examples if not example.is_validation], validation)

    # Empty scenes are drawn separately, so that neither side is left with only those.
    empty = [example for example in examples if not example.teaches]
    trained, drawn = _drawn([example for example in examples if example.teaches], training)
    trained_empty, drawn_empty = _drawn(empty, training) if len(empty) > 1 else (empty, [])
    trained += trained_empty

    learnt, kept = {label for x in trained for label in x.teaches}, {x.group for x in trained}
    held_back: list[Example] = []
    for group in _groups(drawn + drawn_empty):
        labels = {label for example in group for label in example.teaches}
        is_full = most is not None and len(held_back) >= most
        if labels <= learnt and not is_full:
            held_back += group
        elif group[0].group not in kept:
            trained += group
            learnt |= labels
    return Split(trained, held_back or trained[:most])


def stored_split(examples: list[Example], ids: list[list[str]]) -> Split | None:
    """Restores a run's split. Version 0.1.0 could put a file that is listed twice on both sides."""
    if sorted(ids[0] + ids[1]) != sorted(example.id for example in examples):
        return None
    by_id = {group[0].id: group for group in _groups(examples, "id")}
    return Split(*([by_id[name].pop(0) for name in part] for part in ids))


def _drawn(
    examples: list[Example], training: TrainingSettings
) -> tuple[list[Example], list[Example]]:
    """Draws whole groups, and returns (rest, drawn). If none can be spared, both hold them all."""
    groups = _groups(examples)
    count = min(max(round(len(groups) * training.held_back), 1), len(groups) - 1)
    if count == 0 or training.held_back == 0:
        return list(examples), list(examples)
    order = np.random.default_rng(training.seed).permutation(len(groups))
    drawn = {groups[index][0].group for index in order[:count]}
    return [x for x in examples if x.group not in drawn], [x for x in examples if x.group in drawn]


def _groups(examples: list[Example], key: str = "group") -> list[list[Example]]:
    by_group = defaultdict(list)
    for example in examples:
        by_group[getattr(example, key)].append(example)
    return list(by_group.values())
