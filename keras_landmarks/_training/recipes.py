"""Reading and writing `recipe.toml`."""

import os
import re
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
from keras_landmarks._training.run_folder import RunFolder

Table = TypeVar("Table", bound=pydantic.BaseModel)

MAX_RECIPE_BYTES = 2**20
BACKSLASH_HINT = "Write a path with forward slashes, or between 'single quotes'."
# For a line that TOML refuses, by what it holds.
TOML_HINTS = {
    "[\u2018\u2019\u201c\u201d\u201e]": 'Use straight "quotes".',
    r"\\": BACKSLASH_HINT,
    r"\d,\d": "Write decimals with a point, and thousands with no separator.",
    r"= *(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"= *[A-Za-z./~]": 'Text needs "quotes".',
    "[\u00a0\u2013\u2212\u200b]": "Type its spaces and minus signs again, in a plain text editor.",
}


def read_recipe(path: Path, settings: Mapping[str, Any]) -> Recipe:
    """Paths in the file are relative to it. `settings` maps "table.key" to a value that wins."""
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe may be (1 MB).")
    content = _read_toml(path)
    refuse_newer(content.get("format", FORMAT), FORMAT, path)
    recipe = make_recipe(content, settings, str(path))
    beside = {
        key: _beside(path, str(value))
        for key, value in data_paths(recipe.data).items()
        if f"data.{key}" not in settings
    }
    start = recipe.training.start
    if start and "training.start" not in settings and is_local_model(_beside(path, start)):
        recipe = with_training(recipe, start=str(_beside(path, start)))
    return recipe.model_copy(update={"data": recipe.data.model_copy(update=beside)})


def is_local_model(path: Path) -> bool:
    """As against a zoo name."""
    return path.is_file() or RunFolder(path).model.is_file()


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not in UTF-8. Save it in that encoding.") from error
    try:
        return _tidied(tomllib.loads(text), path)
    except RecursionError as error:
        raise InputError(f"{path} is not valid TOML: it is nested too deeply.") from error
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()
        hint = next((hint for sign, hint in TOML_HINTS.items() if re.search(sign, line)), "")
        raise InputError(
            f"{path} is not valid TOML: {error}: {line[:100]}\n{hint}".strip()
        ) from error


def _tidied(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """With keys in the one spelling that recipes know."""
    tidy = {}
    for key, value in table.items():
        name = re.sub(r"[- ]", "_", key.strip().lower())
        if name in tidy:
            raise InputError(f"{path} sets {name} twice.")
        # In "data\train", TOML reads a tab.
        if isinstance(value, str) and re.search(r"[\x00-\x1f]", value):
            raise InputError(f"{path}: {key} holds a control character. {BACKSLASH_HINT}")
        tidy[name] = _tidied(value, path) if isinstance(value, dict) else value
    return tidy


def _beside(recipe: Path, name: str) -> Path:
    """A path as a recipe has it, written on Windows or not."""
    as_typed, with_slashes = (
        os.path.normpath(recipe.resolve().parent / os.path.expanduser(form))  # noqa: PTH111
        for form in (name, name.replace("\\", "/"))
    )
    return Path(as_typed if os.path.lexists(as_typed) else with_slashes)


def make_recipe(content: dict[str, Any], settings: Mapping[str, Any], source: str) -> Recipe:
    for dotted, value in settings.items():
        *tables, key = dotted.split(".")
        table = content
        for name in tables:
            table = table.setdefault(name, {})
            if not isinstance(table, dict):
                raise InputError(f"{source}: {name} is not a table, so {dotted} cannot be set.")
        table[key] = value
    named = content.get("task")
    task = task_named(named.strip().lower() if isinstance(named, str) else named, source)
    return _validated(task.recipe_type, content | {"task": task.name}, source)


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
