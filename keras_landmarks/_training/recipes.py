"""Reading and writing `recipe.toml`."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import tomli_w

from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._files import path_from, write_text
from keras_landmarks._tasks.recipe import FORMAT, MAY_BE_PATH, Recipe, Settings, validated
from keras_landmarks._tasks.registry import task_named
from keras_landmarks._training.run_folder import RunFolder

MAX_RECIPE_BYTES = 2**20


def read_recipe(path: Path, settings: Mapping[str, Any]) -> Recipe:
    """Paths in the file are relative to it. `settings` overrides values, by "table.key"."""
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is larger than a recipe may be (1 MB).")
    try:
        content = _in_lower_case(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error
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


def _in_lower_case(table: dict[str, Any], path: Path) -> dict[str, Any]:
    for key, count in Counter(map(str.lower, table)).items():
        if count > 1:
            raise InputError(f"{path} sets {key} twice.")
    return {
        key.lower(): _in_lower_case(value, path) if isinstance(value, dict) else value
        for key, value in table.items()
    }


def _places(recipe: Recipe) -> dict[tuple[str, str], Path | str]:
    """Finds the values that are paths or may be paths, keyed by (table, key)."""
    return {
        (name, key): value
        for name, table in recipe
        if isinstance(table, Settings)
        for key, value in table
        if isinstance(value, Path)
        or (value and MAY_BE_PATH in type(table).model_fields[key].metadata)
    }


def _holds_model(path: Path) -> bool:
    """Whether `path` is one of our models, or a backbone as model hubs store it."""
    return is_local_model(path) or (path / "config.json").is_file()


def is_local_model(path: Path) -> bool:
    """Whether `path` is a model file or a run folder, and not just a zoo name."""
    return path.is_file() or RunFolder(path).model.is_file()


def _beside(recipe: Path, name: str) -> Path:
    """Resolves a path from a recipe file, which may have been written on Windows."""
    as_typed, with_slashes, unquoted = (
        os.path.normpath(recipe.resolve().parent / os.path.expanduser(form))  # noqa: PTH111
        for form in (name, name.replace("\\", "/"), unquote(name, errors="surrogateescape"))
    )
    return Path(next(filter(os.path.lexists, (as_typed, unquoted)), with_slashes))


def _from_folder(folder: Path, path: Path) -> str:
    """`_beside` is the inverse."""
    text = path_from(folder, path)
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
    return validated(task.recipe_type, content | {"task": task.name}, source)


def with_training(recipe: Recipe, **values: Any) -> Recipe:
    return recipe.model_copy(update={"training": recipe.training.model_copy(update=values)})


def recipe_content(recipe: Recipe, folder: Path | None = None) -> dict[str, Any]:
    """Returns the recipe as plain values, with paths relative to `folder`, or else absolute."""
    content = json.loads(json.dumps(recipe.model_dump(exclude_none=True), default=str))
    for (table, key), value in _places(recipe).items():
        path = Path(value)
        if isinstance(value, Path) or path.is_absolute() or _holds_model(path):
            content[table][key] = _from_folder(folder, path) if folder else str(path.absolute())
    return content


def write_recipe(path: Path, recipe: Recipe) -> None:
    """Writes relative paths, because a run may be shared or moved together with its data."""
    write_text(path, tomli_w.dumps(recipe_content(recipe, path.parent)))
