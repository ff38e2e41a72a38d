"""Finds what is wrong with a data set, before training."""

from pathlib import Path
from typing import Any

from keras_landmarks._progress import caught_warnings
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.recipe import DataSettings
from keras_landmarks._tasks.registry import task_for_data, task_named
from keras_landmarks._tasks.task import Task


def check(data: str | Path, *, task: str | None = None, **data_options: Any) -> list[Finding]:
    """Returns every fault of DATA, each with a `severity`, a `path` and a `message`."""
    chosen = task_named(task, "--task") if task else task_for_data(Path(data))
    return findings_of(chosen, chosen.data_settings(Path(data), data_options))


def findings_of(task: Task, data: DataSettings) -> list[Finding]:
    """Returns the task's findings and its readers' warnings, without duplicates."""
    with caught_warnings() as caught:
        findings = task.check(data)
    known = {finding.message for finding in findings}
    warned = [str(item.message) for item in caught if item.category is UserWarning]
    more = [Finding("warning", data.path, message) for message in warned if message not in known]
    return list(dict.fromkeys([*findings, *more]))
