"""Makes a report section of notes and warnings, without revealing the user's folder names."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from keras_landmarks._tasks.findings import Table

_WORD_START = re.compile(r"""(?<![^\s'"(`])\S""")
_SEPARATOR = re.compile(f"[{re.escape(os.sep)}/](?=\\S)")


def remarks_table(messages: Iterable[str], root: Path | None = None) -> Table:
    shown = dict.fromkeys(without_folders(message, root) for message in messages)
    return Table("Warnings and notes", ["message"], [[message] for message in shown])


def without_folders(message: str, root: Path | None = None) -> str:
    """Shortens each path in a message to its last component, or to its part below `root`.

    A folder's name may hold spaces, so the file system is asked where a path ends.
    """
    parts, done = [], 0
    for word in _WORD_START.finditer(message):
        start = end = word.start()
        if start < done:
            continue
        for separator in _SEPARATOR.finditer(message, start):
            if not os.path.isdir(message[start : separator.end()]):  # noqa: PTH112
                break
            end = separator.end()
        if end > start:
            parts += [message[done:start], _below(Path(message[start:end]), root)]
            done = end
    return "".join([*parts, message[done:]])


def _below(folder: Path, root: Path | None) -> str:
    for form in (Path.resolve, Path.absolute):
        if root and form(root) in form(folder).parents:
            return f"{form(folder).relative_to(form(root)).as_posix()}/"
    return ""
