"""The list of tasks, and finding the one that a name, a data set or a model belongs to."""

from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.inputs.kind import InputKind
from keras_landmarks._tasks.landmarks.task import LandmarksTask
from keras_landmarks._tasks.pixels.task import PixelTask
from keras_landmarks._tasks.pose.task import PoseTask
from keras_landmarks._tasks.pose.video import retracking
from keras_landmarks._tasks.task import Task
from keras_landmarks.io.points_folder import holds_points

TASKS: dict[str, Task] = {task.name: task for task in (LandmarksTask(), PixelTask(), PoseTask())}
#: `track` takes no model and no data set, so there is no task to look up for it.
retrack, TRACK_SUFFIXES = retracking.retrack, retracking.TRACK_SUFFIXES


def task_named(name: object, source: str) -> Task:
    if not isinstance(name, str) or name not in TASKS:
        raise InputError(f"{source}: task must be one of {sorted(TASKS)}. Received: {name!r}")
    return TASKS[name]


def task_for_data(path: Path) -> Task:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    tasks = [task for task in TASKS.values() if task.recognises(path)]
    if not tasks:
        expected = "; or ".join(task.expected_data for task in TASKS.values())
        raise InputError(f"{path} holds no labelled data. Expected {expected}.")
    if len(tasks) > 1:
        names = " and ".join(task.name for task in tasks)
        raise InputError(f"{path} holds data for the tasks {names}. Choose one with --task.")
    return tasks[0]


def task_for_labels(path: Path) -> Task | None:
    """Returns the task that can compare the labels at `path` with others, if it holds any."""
    return TASKS[LandmarksTask.name] if holds_points(path) else None


def task_for_model(predictor: Predictor) -> Task | None:
    """Returns the task in the model's metadata, or else the one whose `output_key` it outputs."""
    if task := _stated_task(predictor):
        return task
    return next((x for x in TASKS.values() if x.output_key in predictor.output_names), None)


def possible_tasks(predictor: Predictor) -> list[Task]:
    """All tasks, unless the model states one: a custom model may mix several tasks' outputs.

    It may also have only some of the outputs of one task.
    """
    task = _stated_task(predictor)
    return [task] if task else list(TASKS.values())


def input_kind_for_model(predictor: Predictor) -> InputKind | None:
    """Returns the kind of input that the metadata names, or else one of the model's input rank."""
    if task := _stated_task(predictor):
        return task.inputs.giving(predictor.metadata["input"])[0]
    kinds = [task.inputs[0] for task in TASKS.values()]
    return next((kind for kind in kinds if kind.rank == predictor.image_rank), None)


def _stated_task(predictor: Predictor) -> Task | None:
    # `train` writes all three keys. A custom model may use the first two for something else.
    if not predictor.metadata.keys() >= {"task", "input", "trained_on"}:
        return None
    name, takes = predictor.metadata["task"], predictor.metadata["input"]
    if name not in TASKS or takes not in [kind.gives for kind in TASKS[name].inputs]:
        raise InputError(
            f"The model is for the task {name!r} on {takes!r} input, which this keras-landmarks "
            "lacks. Upgrade it to use what a newer one wrote."
        )
    return TASKS[name]
