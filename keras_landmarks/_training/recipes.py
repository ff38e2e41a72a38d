"""Reading and writing `recipe.toml`."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import tomli_w

from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._files import write_text
from keras_landmarks._tasks import task_named
from keras_landmarks._tasks.recipe import FORMAT, DataSection, Recipe
from keras_landmarks._tasks.task import Task

Table = TypeVar("Table", bound=pydantic.BaseModel)

MAX_RECIPE_BYTES = 2**20


def read_recipe(path: Path, settings: Mapping[str, Any]) -> Recipe:
    """Paths in the file are relative to it. `settings` maps "table.key" to a value that wins."""
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe may be (1 MB).")
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
    refuse_newer(content.get("format", FORMAT), FORMAT, path)
    recipe = make_recipe(content, settings, str(path))
    beside = {
        key: Path(os.path.normpath(path.resolve().parent / value.expanduser()))
        for key, value in data_paths(recipe.data).items()
        if f"data.{key}" not in settings
    }
    return recipe.model_copy(update={"data": recipe.data.model_copy(update=beside)})


def make_recipe(content: dict[str, Any], settings: Mapping[str, Any], source: str) -> Recipe:
    for dotted, value in settings.items():
        *tables, key = dotted.split(".")
        table = content
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise InputError(f"{source}: {name} is not a table, so {dotted} cannot be set.")
        table[key] = value
    return _validated(task_named(content.get("task"), source).recipe_type, content, source)


def make_data(task: Task, path: Path, options: Mapping[str, Any]) -> DataSection:
    """A task's `[data]` table from a path and the command's flags."""
    table: Any = task.recipe_type.model_fields["data"].annotation
    return _validated(table, {"path": path, **options}, f"The options of the {task.name} task")


def with_training(recipe: Recipe, **values: Any) -> Recipe:
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=values)})


def recipe_content(recipe: Recipe) -> dict[str, Any]:
    """As plain values, with paths that hold from any folder."""
    content = recipe.model_dump(mode="json", exclude_none=True)
    for key, value in data_paths(recipe.data).items():
        content["data"][key] = value.resolve().as_posix()
    return content


def write_recipe(path: Path, recipe: Recipe) -> None:
    write_text(path, tomli_w.dumps(recipe_content(recipe)))


def data_paths(data: DataSection) -> dict[str, Path]:
    return {key: value for key, value in data if isinstance(value, Path)}


def _validated(table: type[Table], content: dict[str, Any], source: str) -> Table:
    try:
        return table.model_validate(content)
    except pydantic.ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        raise InputError(f"{source}: {'; '.join(faults)}.") from error
