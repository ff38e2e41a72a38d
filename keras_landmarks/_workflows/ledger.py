"""Records what `predict` wrote in a folder, so that it skips its own results and keeps others."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from keras_landmarks._errors import refuse_newer
from keras_landmarks._files import write_text

FORMAT = 1


class Ledger:
    """Has one JSON line for each file written. Appending is cheap, and makes a crash harmless.

    The ledger gets shared along with the results, so it names no folder.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / ".keras-landmarks.jsonl"
        #: The entries by file name, with the most recent last.
        self.entries: dict[str, dict[str, Any]] = {}
        self._names_folders = False
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for line in lines:
            try:
                entry = json.loads(line)
                name, stored_format = entry["name"], entry["format"]
            except (ValueError, TypeError, KeyError):
                continue  # A crash cut this line short, before its file was put in place.
            refuse_newer(stored_format, FORMAT, self.path)
            if PureWindowsPath(entry.get("source", "")).root:
                entry, self._names_folders = _without_folders(entry), True
            self.entries.pop(name, None)
            self.entries[name] = entry

    def record(self, name: str, **facts: Any) -> None:
        if self._names_folders:
            write_text(self.path, "\n".join(map(json.dumps, self.entries.values())))
            self._names_folders = False
        self.entries.pop(name, None)
        self.entries[name] = {"format": FORMAT, "name": name, **facts}
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(self.entries[name]))

    def says(self, name: str, **facts: str) -> bool:
        return facts.items() <= self.entries.get(name, {}).items()


def digest(*files: Path) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def options_text(options: Mapping[str, Any]) -> str:
    """Serialises the options. One that names a file is replaced by a digest of that file."""
    return json.dumps(
        options,
        sort_keys=True,
        default=lambda path: digest(path) if path.is_file() else PureWindowsPath(path).name,
    )


def _without_folders(entry: dict[str, Any]) -> dict[str, Any]:
    """The first release wrote the whole path of the input, and of files among the options."""
    options = {
        key: Path(value) if isinstance(value, str) and re.search(r"[./\\]", value) else value
        for key, value in json.loads(entry["options"]).items()
    }
    source = PureWindowsPath(entry["source"]).name  # which knows both kinds of slash
    return entry | {"source": source, "options": options_text(options)}
