"""One module or package a task, found by its `TASK` attribute."""

import importlib
from collections.abc import Collection
from functools import cache
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.task import Task


@cache
def all_tasks() -> dict[str, Task]:
    modules = [
        importlib.import_module(f"{__name__}.{x}.task") for x in ("landmarks", "pixels", "pose")
    ]
    return {module.TASK.name: module.TASK for module in modules if hasattr(module, "TASK")}


def task_named(name: object, source: str) -> Task:
    if not isinstance(name, str) or name not in all_tasks():
        raise InputError(f"{source}: task must be one of {sorted(all_tasks())}. Received: {name!r}")
    return all_tasks()[name]


def task_for_data(path: Path) -> Task:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    tasks = [task for task in all_tasks().values() if task.recognises(path)]
    if not tasks:
        expected = "; or ".join(task.expected_data for task in all_tasks().values())
        raise InputError(f"{path} holds no labelled data. Expected {expected}.")
    if len(tasks) > 1:
        names = " and ".join(task.name for task in tasks)
        raise InputError(f"{path} holds data for the tasks {names}. Choose one with --task.")
    return tasks[0]


def task_for_outputs(output_names: Collection[str]) -> Task | None:
    return next((task for task in all_tasks().values() if task.output_key in output_names), None)
