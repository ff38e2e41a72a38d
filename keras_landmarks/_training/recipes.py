"""Reading and writing `recipe.toml`."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import pydantic
import tomli_w

from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._files import write_text
from keras_landmarks._tasks import task_named
from keras_landmarks._tasks.recipe import FORMAT, MAY_BE_PATH, DataSettings, Recipe, Settings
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
    for (table, key), value in _places(recipe).items():
        found = _beside(path, str(value))
        # A model's name, such as the zoo's, may also be that of a folder of data.
        is_place = isinstance(value, Path) or _holds_model(found)
        if is_place and f"{table}.{key}" not in settings:
            changed = getattr(recipe, table).model_copy(update={key: type(value)(found)})
            recipe = recipe.model_copy(update={table: changed})
    return recipe


def _places(recipe: Recipe) -> dict[tuple[str, str], Path | str]:
    """(table, key) -> a path, or text that may be one."""
    return {
        (name, key): value
        for name, table in recipe
        if isinstance(table, Settings)
        for key, value in table
        if isinstance(value, Path)
        or (value and MAY_BE_PATH in type(table).model_fields[key].metadata)
    }


def _holds_model(path: Path) -> bool:
    """One of ours, or a backbone as model hubs store it."""
    return is_local_model(path) or (path / "config.json").is_file()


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
    as_typed, with_slashes, unquoted = (
        os.path.normpath(recipe.resolve().parent / os.path.expanduser(form))  # noqa: PTH111
        for form in (name, name.replace("\\", "/"), unquote(name, errors="surrogateescape"))
    )
    return Path(next(filter(os.path.lexists, (as_typed, unquoted)), with_slashes))


def _from_folder(folder: Path, path: Path) -> str:
    """The shortest way, which may lead through a link. `_beside` is the inverse."""
    forms = (os.path.normpath(path.absolute()), path.resolve())
    try:
        ways = [
            Path(os.path.relpath(form, folder.resolve()))
            for form in forms
            if Path(form).resolve() == path.resolve()
        ]
    except ValueError:  # Windows has no way from one drive to another.
        ways = [path.resolve()]
    text = min(ways, key=lambda way: way.parts.count("..")).as_posix()
    if text.isprintable():
        return text
    # TOML cannot hold a name that is not UTF-8, so it is written as in a URL.
    return quote(text, safe="/ ", errors="surrogateescape")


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


def make_data(task: Task, path: Path, options: Mapping[str, Any]) -> DataSettings:
    """A task's `[data]` table from a path and the command's flags."""
    table: Any = task.recipe_type.model_fields["data"].annotation
    return _validated(table, {"path": path, **options}, f"The options of the {task.name} task")


def with_training(recipe: Recipe, **values: Any) -> Recipe:
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=values)})


def recipe_content(recipe: Recipe, folder: Path | None = None) -> dict[str, Any]:
    """As plain values. Its paths hold from `folder`, or without one from anywhere."""
    content = json.loads(json.dumps(recipe.model_dump(exclude_none=True), default=str))
    for (table, key), value in _places(recipe).items():
        path = Path(value)
        if isinstance(value, Path) or path.is_absolute() or _holds_model(path):
            content[table][key] = _from_folder(folder, path) if folder else str(path.absolute())
    return content


def write_recipe(path: Path, recipe: Recipe) -> None:
    """With relative paths: a run gets passed on, and moves together with its data."""
    write_text(path, tomli_w.dumps(recipe_content(recipe, path.parent)))


def data_paths(data: DataSettings) -> dict[str, Path]:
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
