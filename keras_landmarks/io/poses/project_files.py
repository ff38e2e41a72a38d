"""Finds the videos and images that a project names, although it may have moved."""

from pathlib import Path, PureWindowsPath

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.poses.labels import is_there
from keras_landmarks.io.video.read import Video

#: Files are looked for by name down to this depth below the project's folder.
_NEARBY = ("*", "[!.]*/*", "[!.]*/[!.]*/*")


class FileFinder:
    def __init__(self, project: Path) -> None:
        self.project = project
        self._nearby: dict[str, list[Path]] = {}
        self._claims: dict[Path, str] = {}
        self._last_read: Video | None = None

    def find(self, stated: str) -> Path:
        folder, parts = self.project.parent, PureWindowsPath(stated).parts
        tails = [parts[start:] for start in range(bool(PureWindowsPath(stated).anchor), len(parts))]
        # A path that starts with two slashes would make Windows call another computer.
        as_stated = [] if stated[:2] in ("//", "\\\\") else [folder / stated]
        options = [*as_stated, *(folder.joinpath(*tail) for tail in tails)]
        options += [folder.absolute().parent.joinpath(*tail) for tail in tails[:-1]]
        if found := next((x for x in options if is_there(x) and x.is_file()), None):
            return found
        for file in () if self._nearby else (x for depth in _NEARBY for x in folder.glob(depth)):
            self._nearby.setdefault(file.name.lower(), []).append(file)
        name = parts[-1] if parts else stated
        namesakes = self._nearby.get(name.lower(), [])
        if len(namesakes) == 1:
            return namesakes[0]
        if namesakes:
            raise InputError(
                f"{self.project} labels {stated}, which may be {namesakes[0]} or {namesakes[1]}. "
                "Put the right one beside the project."
            )
        raise InputError(
            f"{self.project} labels {stated}, which is missing. Put {name} beside the project."
        )

    def claim(self, stated: str) -> Path:
        """Like `find`, but refuses to give one file for two names, as for a/1.mp4 and b/1.mp4."""
        file = self.find(stated)
        if (other := self._claims.setdefault(file, stated)) != stated:
            raise InputError(
                f"{self.project} labels {other} and {stated}, and {file} can only be one of them. "
                "Put each beside the project, in a folder of the name that it had."
            )
        return file

    def read(self, video: Video, number: int) -> np.ndarray:
        """Keeps one decoder open, as a project may have hundreds of videos."""
        if self._last_read is not None and self._last_read is not video:
            self._last_read.close()
        self._last_read = video
        return video.read(number)
