"""A task's steps, chained as the workflows chain them."""

from keras_landmarks._tasks.registry import TASKS
from keras_landmarks._workflows.splitting import split_examples

LANDMARKS, PIXELS, POSE = (TASKS[name] for name in ("landmarks", "pixels", "pose"))


def split_of(task, recipe, start=None):
    examples = task.training_examples(recipe.data, getattr(start, "metadata", {}))
    return split_examples(examples, recipe.training, task.most_held_back)


def plan_of(task, recipe, start=None):
    return task.plan(recipe, split_of(task, recipe, start), start)


def evaluation_of(task, predictor, data):
    return task.evaluate(predictor, task.evaluation_examples(data, predictor), data)
