"""TensorFlow Serving's layout: BASE/1, BASE/2 and so on, each a plain SavedModel."""

from pathlib import Path

from keras_landmarks._errors import InputError


def is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").is_file()


def latest_version(base: Path) -> Path | None:
    """Returns the version that a server would load: the highest number, not the last name."""
    versions = _versions(base)
    return versions[max(versions)] if versions else None


def next_version(base: Path) -> Path:
    if base.is_file() or is_saved_model(base):
        kind = "a file" if base.is_file() else "a SavedModel"
        raise InputError(f"{base} is {kind}. Versions need a folder of their own as --output.")
    return base / str(max(_versions(base), default=0) + 1)


def _versions(base: Path) -> dict[int, Path]:
    return {int(path.name): path for path in base.glob("*") if path.name.isdecimal()}
