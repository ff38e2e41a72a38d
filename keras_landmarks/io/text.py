"""Reading the text, JSON and YAML files that hold points and labels."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_POINTS_BYTES, MAX_YAML_BYTES


def read_bytes(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _not_utf8(path) from None


def read_json(path: Path, limit: int, **options: Any) -> Any:
    try:
        return json.loads(read_bytes(path, limit), **options)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except RecursionError:
        raise InputError(f"{path} is not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON, or is truncated: {error}.") from None


def read_points_json(path: Path) -> Any:
    """Returns keys in `plain` form, so that another spelling of a key is not taken as absent."""

    def plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            if plain(key) in content and content[plain(key)] != value:
                raise InputError(f"{path} gives two values for {key!r} in one place.")
            content[plain(key)] = value
        return content

    return read_json(path, MAX_POINTS_BYTES, object_pairs_hook=plain_keys)


def json_label(path: Path, label: Any) -> str:
    if isinstance(label, list | dict):
        raise InputError(f"{path}: a point's label must be text, not {label!r:.60}.")
    if isinstance(label, float):
        return str(label).removesuffix(".0")
    # JSON can encode half of a surrogate pair, which could not be written to a UTF-8 file.
    return "" if label is None else str(label).encode(errors="backslashreplace").decode()


def json_point(path: Path, label: Any, values: Any) -> np.ndarray:
    """Parses three numbers. Scripts may write them as strings, or as NA for a missing point."""
    if values in ([None] * 3, ["NA"] * 3):
        return np.full(3, np.nan)
    try:
        if isinstance(values, list):
            point = np.array([float(str(value)) for value in values]).reshape(3)
            if np.isnan(point).all() or np.isfinite(point).all():
                return point
    except ValueError:
        pass
    raise InputError(f"{path}: point {label!r} needs three numbers, not {values!r:.60}.")


def plain(name: str) -> str:
    """Returns a key or column name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def read_yaml(path: Path) -> Any:
    content = read_bytes(path, MAX_YAML_BYTES)
    try:
        if _is_small(yaml.compose(content, yaml.SafeLoader)):
            return yaml.safe_load(content)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    raise InputError(f"{path} has aliases for more than the limit of {MAX_YAML_BYTES:,} values.")


def _is_small(root: yaml.Node | None) -> bool:
    """Whether the YAML stays within the size limit once its aliases are expanded."""
    pending, count = [root], 0
    while pending and count <= MAX_YAML_BYTES:
        if isinstance(node := pending.pop(), yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            pending += itertools.chain(*node.value) if is_mapping else node.value
            count += len(node.value)
    return count <= MAX_YAML_BYTES


def _not_utf8(path: Path) -> InputError:
    return InputError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).')
