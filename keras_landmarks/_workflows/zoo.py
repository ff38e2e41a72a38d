"""The models that come with the package."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# An installed package holds the zoo as data; a checkout has it beside the package.
_INSTALLED = _PACKAGE / "_zoo_entries"
ZOO = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "models"


def zoo_folders() -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(ZOO.glob("*/model.keras"))}


def describe_zoo() -> Iterator[str]:
    """Yields a line for each model, with its task, its size and its first metric."""
    for name, folder in zoo_folders().items():
        recipe = tomllib.loads((folder / "recipe.toml").read_text(encoding="utf-8"))
        metrics = json.loads((folder / "metrics.json").read_bytes())["metrics"]
        measure, value = next(iter(metrics.items()))
        size = f"{(folder / 'model.keras').stat().st_size / 1e6:.1f} MB"
        yield f"{name:18}{recipe['task']:11}{size:>7}   {measure} {value:.3f} on val"
