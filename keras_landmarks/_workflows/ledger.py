"""What `predict` has made in a folder, so that it can skip its own results and spare all others."""

import hashlib
import json
from pathlib import Path
from typing import Any

from keras_landmarks._errors import refuse_newer

FORMAT = 1


class Ledger:
    """One JSON line a file written. Appending keeps a large folder cheap and a crash harmless."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / ".keras-landmarks.jsonl"
        self.entries: dict[str, dict[str, Any]] = {}
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:
                continue  # cut short by a crash, before its file was put in place
            refuse_newer(entry["format"], FORMAT, self.path)
            self.entries[entry["name"]] = entry

    def record(self, name: str, **facts: str) -> None:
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
