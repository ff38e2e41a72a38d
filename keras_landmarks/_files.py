"""Writes files and folders in such a way that a crash or a full disk loses nothing."""

import errno
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_landmarks._errors import InputError

SCRATCH_PREFIX = ".partial-keras-landmarks-"
#: Where folders cannot be locked, a scratch folder counts as abandoned once it is this old.
ABANDONED_AFTER_SECONDS = 24 * 3600


def require_writable(folder: Path) -> None:
    """Raises if the folder cannot be created or written in. The check leaves nothing behind."""
    nearest = next(x for x in (folder, *folder.parents) if os.path.lexists(x) or x == x.parent)
    try:
        # We have to try it, as permissions say nothing about read-only mounts, quotas or root.
        shutil.rmtree(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=nearest), ignore_errors=True)
    except OSError as error:
        cause = f"{nearest} is not a folder" if error.errno == errno.ENOTDIR else error.strerror
        raise InputError(f"Cannot write in {folder}: {cause}. Choose another --output.") from error


def prepare_output(path: Path) -> None:
    """Checks, before a command starts its work, that it can create the file or folder `path`."""
    refuse_existing(path)
    require_writable(path.parent)
    remove_abandoned_scratch(path.parent)


@contextmanager
def held_folder(folder: Path) -> Iterator[None]:
    """Creates and locks an output folder. Any folder that it creates is removed if left empty."""
    require_writable(folder)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder))
        except BlockingIOError:
            raise InputError(
                f"Another process is writing in {folder}. Wait for it, or choose another --output."
            ) from None
        remove_abandoned_scratch(folder)
        try:
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()


@contextmanager
def written_whole(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yields a temporary path of the same name, which becomes `path` only if the block succeeds.

    With `replace=False`, a `path` that has appeared meanwhile is kept, and `InputError` is raised.
    """
    try:
        with scratch_in(path.parent) as folder:
            temporary = folder / path.name
            yield temporary
            if temporary.is_file():
                # Without this, a power cut could leave an empty file under the new name.
                with temporary.open("rb+") as file:
                    os.fsync(file.fileno())
            if replace:
                temporary.replace(path)
            else:
                move_to_new(temporary, path)
    except OSError as error:
        if is_out_of_space(error):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def move_to_new(finished: Path, path: Path) -> None:
    """Moves a file or folder to `path`. Of several processes that try at once, one succeeds."""
    refuse_existing(path)
    try:
        if finished.is_dir():
            finished.rename(path)  # This can replace only an empty folder.
            return
        try:
            path.hardlink_to(finished)
        except OSError:
            # FAT and some shares have no hard links, so the name is reserved first.
            path.touch(exist_ok=False)
        else:
            finished.unlink()
            return
    except OSError:
        refuse_existing(path)
        raise
    finished.replace(path)


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yields an empty, hidden subfolder, from which files move into `folder` atomically."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        while True:
            scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=folder))
            # Until it is locked, another process may take it for abandoned and remove it.
            with suppress(BlockingIOError, FileNotFoundError):
                stack.enter_context(locked(scratch))
                if scratch.exists():
                    break
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


@contextmanager
def kept_until_done(folder: Path) -> Iterator[Path]:
    """Yields a folder for work that a later call can go on with. Finishing the block removes it."""
    folder.mkdir(exist_ok=True)
    remove_abandoned_scratch(folder)
    try:
        yield folder
    except InputError:  # Trying again would end in the same way.
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_scratch(folder: Path) -> None:
    """Removes the scratch folders of killed processes, and keeps those of running ones."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError), locked(scratch) as is_held:
            if is_held or time.time() - scratch.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Locks the folder until the block or the process ends. Raises BlockingIOError if it is taken.

    Yields False where folders cannot be locked: on Windows and some network file systems.
    """
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        yield False
    else:
        yield True
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str, *, replace: bool = True) -> None:
    with written_whole(path, replace=replace) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Choose another --output, or remove it.")


def free_path(path: Path) -> Path:
    """Returns the first of `path`, `NAME-2`, `NAME-3` and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(option for option in itertools.chain([path], numbered) if not option.exists())


def path_from(folder: Path, file: Path) -> str:
    """How a result in `folder` names a file, without giving away the folders above them both.

    It is the relative path that climbs least, which may follow a link.
    """
    forms = (Path(os.path.normpath(file.absolute())), file.resolve())
    try:
        ways = [
            Path(os.path.relpath(form, folder.resolve()))
            for form in forms
            if form.resolve() == file.resolve()
        ]
    except ValueError:  # Windows has no relative path from one drive to another.
        ways = [file.resolve()]
    return min(ways, key=lambda way: way.parts.count("..")).as_posix()
