"""Writing so that a failure loses nothing."""

import errno
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError

SCRATCH_PREFIX = ".partial-keras-landmarks-"


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a temporary path of the same name, which becomes `path` only if the block succeeds."""
    try:
        with scratch_in(path.parent) as folder:
            temporary = folder / path.name
            yield temporary
            if temporary.is_file():
                # Or a power cut could leave the new name on an empty file.
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())
            temporary.replace(path)
    except OSError as error:
        if is_out_of_space(error):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """An empty, hidden folder, from which a file moves into `folder` in one step."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as name, locked(Path(name)):
        yield Path(name)


def remove_abandoned_scratch(folder: Path) -> None:
    """Removes what killed processes were writing."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError), locked(scratch):
            shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if another process holds the folder. A kill releases it too."""
    if sys.platform == "win32":  # which has no locks on folders
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # Nor have some network file systems.
        yield
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists. Choose another --output, or remove it.")


def free_path(path: Path) -> Path:
    """`path`, or the first of `NAME-2`, `NAME-3` and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(option for option in itertools.chain([path], numbered) if not option.exists())
