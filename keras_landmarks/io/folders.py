"""Finding scans and points files in folders, by name and at most a glance at their content."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks.io._dicom_file import DICOM_SUFFIXES, is_dicom
from keras_landmarks.io._tiff import TIFF_SUFFIXES
from keras_landmarks.io._types import NotPointsError
from keras_landmarks.io.dicom import is_multi_frame
from keras_landmarks.io.points import CERTAIN_SUFFIXES, POINTS_SUFFIXES, read_landmarks
from keras_landmarks.io.scans import (
    VOLUME_SUFFIXES,
    slices_folder,
    suffix_among,
    system_errors_named,
)
from keras_landmarks.io.slice_stack import is_tiff_stack

#: Numbered pictures in folders of these names are a data set of images, not slices of a scan.
_IMAGE_SET = re.compile(r"(image|img|label|mask|annotation)s?|(train|val|valid|test)\d*")
#: VerSe names a scan X_ct and its centroids X_seg-subreg_ctd.
_VERSE_ENDING = re.compile(r"(_seg-\w+)?_ctd$|_ct$")


def scan_stem(path: Path) -> str:
    """A scan's name without its endings: `a.b` for `a.b.nii.gz`, and a folder's whole name."""
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    return _without(path, (*VOLUME_SUFFIXES, *TIFF_SUFFIXES, *DICOM_SUFFIXES))


def points_stem(path: Path) -> str:
    return _without(path, POINTS_SUFFIXES)


def find_scans(path: Path) -> list[Path]:
    """The scans at `path`: a file, a DICOM or slice folder, or a folder of any of those."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    with system_errors_named(path):
        return _scans_in(path) or ([path] if slices_folder(path) else [])


def _scans_in(folder: Path) -> list[Path]:
    children = _visible(folder)
    scans = [
        child
        for child in children
        if (slices_folder(child) if child.is_dir() else suffix_among(child, VOLUME_SUFFIXES))
    ]
    # The first file speaks for the rest, of which a stack may have thousands.
    tiffs = [child for child in children if suffix_among(child, TIFF_SUFFIXES) and child.is_file()]
    if tiffs and (is_tiff_stack(tiffs[0]) or is_tiff_stack(tiffs[-1])):
        scans += tiffs
    first_dicom = next(filter(is_dicom, children), None)
    if first_dicom and is_multi_frame(first_dicom):
        scans += filter(is_dicom, children)
    return sorted(scans)


def holds_scans(path: Path) -> bool:
    """Whether `path` is or holds a scan, as opposed to a data set of 2D images."""
    if not path.is_dir():
        return path.exists() and bool(suffix_among(path, VOLUME_SUFFIXES))
    scans = find_scans(path)
    if any(s.is_file() or any(map(is_dicom, _visible(slices_folder(s) or s))) for s in scans):
        return True
    stacks = [
        scan for scan in scans if scan != path and not _IMAGE_SET.fullmatch(scan.name.lower())
    ]
    paired = (file for files in pair_by_stem(stacks, find_points(path)).values() for file in files)
    # Their points may lie elsewhere, but then no annotations of 2D images lie beside them.
    annotated = any(suffix_among(child, (".json", ".yaml", ".yml")) for child in _visible(path))
    return bool(stacks) and not (annotated and all(map(why_not_points, paired)))


def find_points(folder: Path) -> list[Path]:
    """The files in `folder` that are named like points files. `why_not_points` looks inside."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    named = [path for path in _visible(folder) if suffix_among(path, POINTS_SUFFIXES)]
    return [path for path in named if not path.is_dir()]


def why_not_points(path: Path) -> str | None:
    """None for a points file, even a faulty one. Otherwise, a sentence that names the file."""
    if suffix_among(path, CERTAIN_SUFFIXES):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            read_landmarks(path)
    except NotPointsError as error:
        return str(error)
    except InputError:
        pass
    return None


def pair_by_stem(scans: Iterable[Path], points_files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Each scan's points files: those of the same stem, in any letter case if none is exact."""
    forms: list[Callable[[str], str]] = [str, _folded, lambda s: _VERSE_ENDING.sub("", _folded(s))]
    pairs: dict[Path, list[Path]] = {scan: [] for scan in scans}
    unpaired = list(points_files)
    for form in forms:
        by_stem = defaultdict(list)
        for path in unpaired:
            by_stem[form(points_stem(path))].append(path)
        for scan, files in pairs.items():
            # A scan's own notes (X.json from dcm2niix) must not keep it from its points.
            if all(map(why_not_points, files)):
                files += by_stem[form(scan_stem(scan))]
        paired = {path for files in pairs.values() for path in files}
        unpaired = [path for path in unpaired if path not in paired]
    return pairs


def _folded(stem: str) -> str:
    # macOS stores an accent as a character of its own.
    return unicodedata.normalize("NFC", stem).casefold()


def _visible(folder: Path) -> list[Path]:
    """Leaves out hidden files, and the lock files of Office."""
    with system_errors_named(folder):
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _without(path: Path, suffixes: Iterable[str]) -> str:
    return path.name[: len(path.name) - len(suffix_among(path, suffixes))]
