"""Finding scans and points files in folders, by name and at most a glance at their content."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.tiff_file import TIFF_SUFFIXES
from keras_landmarks.io.points.read_write import CERTAIN_SUFFIXES, POINTS_SUFFIXES, read_landmarks
from keras_landmarks.io.scans.dicom import is_multi_frame
from keras_landmarks.io.scans.dicom_file import DICOM_SUFFIXES, is_dicom
from keras_landmarks.io.scans.nifti import HEADER_SUFFIXES, IMG_SUFFIXES, is_nifti_header
from keras_landmarks.io.scans.read_write import (
    VOLUME_SUFFIXES,
    scan_files,
    slices_folder,
    suffix_among,
    system_errors_named,
)
from keras_landmarks.io.scans.tiff_stack import is_tiff_stack
from keras_landmarks.io.spatial_types import NotPointsError

#: Numbered pictures in folders of these names are a data set of images, not slices of a scan.
_IMAGE_SET = re.compile(r"(image|img|label|mask|annotation)s?|(train|val|valid|test)\d*")
#: VerSe names a scan X_ct and its centroids X_seg-subreg_ctd.
_VERSE_ENDING = re.compile(r"(_seg-\w+)?_ctd$|_ct$")
#: BIDS, as VerSe uses it: rawdata/sub-1/ holds the scans, and derivatives/sub-1/ their labels.
_BIDS_FOLDER = re.compile(r"rawdata|(sub|ses)-.+|anat")
_DETACHED_HEADERS = (".nhdr", ".mhd")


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
    children = visible(folder)
    scans = [child for child in children if not child.is_dir() and _is_volume(child)]
    for child in filter(Path.is_dir, children):
        if _is_bids(child) and (inside := _volumes_below(child)):
            scans += inside
        elif slices_folder(child):
            scans.append(child)
    # The first file speaks for the rest, of which a stack may have thousands.
    tiffs = [child for child in children if suffix_among(child, TIFF_SUFFIXES) and child.is_file()]
    if tiffs and (is_tiff_stack(tiffs[0]) or is_tiff_stack(tiffs[-1])):
        scans += tiffs
    first_dicom = next(filter(is_dicom, children), None)
    if first_dicom and is_multi_frame(first_dicom):
        scans += filter(is_dicom, children)
    return sorted(set(scans) - _described_elsewhere(scans))


def _is_volume(path: Path) -> bool:
    """Of a `.hdr` and its `.img`, the first stands for the scan."""
    if suffix_among(path, HEADER_SUFFIXES):
        return is_nifti_header(path)
    return bool(suffix_among(path, VOLUME_SUFFIXES)) and not suffix_among(path, IMG_SUFFIXES)


def _is_bids(folder: Path) -> bool:
    return bool(_BIDS_FOLDER.fullmatch(folder.name)) or folder.parent.name == "rawdata"


def _volumes_below(folder: Path, depth: int = 4) -> list[Path]:
    """The scans in a BIDS folder. One that holds slices is a scan itself."""
    volumes = []
    for child in [] if slices_folder(folder) == folder or not depth else visible(folder):
        if not child.is_dir():
            volumes += [child] if _is_volume(child) else []
        elif _is_bids(child):
            volumes += _volumes_below(child, depth - 1)
    return volumes


def _described_elsewhere(scans: list[Path]) -> set[Path]:
    """A detached header may name a whole NIfTI or TIFF file as its voxels. They are one scan."""
    described: set[Path] = set()
    for header in scans:
        if suffix_among(header, _DETACHED_HEADERS):
            with suppress(InputError):
                described.update(scan_files(header)[1:])
    return described


def holds_scans(path: Path) -> bool:
    """Whether `path` is or holds a scan, as opposed to a data set of 2D images."""
    if not path.is_dir():
        return path.exists() and bool(suffix_among(path, VOLUME_SUFFIXES))
    scans = find_scans(path)
    if any(map(_is_surely_scan, scans)):
        return True
    if any(pair_by_stem(filter(Path.is_file, scans), find_points(path)).values()):
        return True
    scans = [scan for scan in scans if scan.is_dir()]
    stacks = [
        scan for scan in scans if scan != path and not _IMAGE_SET.fullmatch(scan.name.lower())
    ]
    paired = (file for files in pair_by_stem(stacks, find_points(path)).values() for file in files)
    # Their points may lie elsewhere, but then no annotations of 2D images lie beside them.
    annotated = any(suffix_among(child, (".json", ".yaml", ".yml")) for child in visible(path))
    return bool(stacks) and not (annotated and all(map(why_not_points, paired)))


def _is_surely_scan(path: Path) -> bool:
    if path.is_dir():
        return any(map(is_dicom, visible(slices_folder(path) or path)))
    return not suffix_among(path, TIFF_SUFFIXES) or is_tiff_stack(path, doubtful_too=False)


def points_folders(scan: Path, root: Path, points: Path | None) -> list[Path]:
    """Where a scan's points may lie, other than directly in the data's `root` or in `points`."""
    folders = [] if points else [scan if scan.is_dir() else scan.parent]
    parts = scan.parent.parts if "rawdata" in scan.parent.parts else scan.parent.absolute().parts
    if points and scan.parent.is_relative_to(root):
        below = [part for part in scan.parent.relative_to(root).parts if part != "rawdata"]
        folders.append(points.joinpath(*below))
    elif not points and "rawdata" in parts:
        place = len(parts) - 1 - parts[::-1].index("rawdata")
        folders.append(Path(*parts[:place], "derivatives", *parts[place + 1 :]))
    elif not points and scan.parent.is_relative_to(root):
        folders.append(root / "derivatives" / scan.parent.relative_to(root))
    return [folder for folder in folders if folder.is_dir()]


def find_points(folder: Path) -> list[Path]:
    """The files in `folder` that are named like points files. `why_not_points` looks inside."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    named = [path for path in visible(folder) if suffix_among(path, POINTS_SUFFIXES)]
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


def pair_by_stem(
    scans: Iterable[Path], points_files: Iterable[Path], stem: Callable[[Path], str] = scan_stem
) -> dict[Path, list[Path]]:
    """Each scan's points files: those of the same stem, in any letter case if none is exact."""
    forms: list[Callable[[str], str]] = [str, folded, lambda s: _VERSE_ENDING.sub("", folded(s))]
    pairs: dict[Path, list[Path]] = {scan: [] for scan in scans}
    unpaired = list(points_files)
    for form in forms:
        by_stem = defaultdict(list)
        for path in unpaired:
            by_stem[form(points_stem(path))].append(path)
        for scan, files in pairs.items():
            # A scan's own notes (X.json from dcm2niix) must not keep it from its points.
            if all(map(why_not_points, files)):
                files += by_stem[form(stem(scan))]
        paired = {path for files in pairs.values() for path in files}
        unpaired = [path for path in unpaired if path not in paired]
    return pairs


def folded(stem: str) -> str:
    # macOS stores an accent as a character of its own.
    return unicodedata.normalize("NFC", stem).casefold()


def visible(folder: Path) -> list[Path]:
    """Leaves out hidden files, and the lock files of Office."""
    with system_errors_named(folder):
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _without(path: Path, suffixes: Iterable[str]) -> str:
    return path.name[: len(path.name) - len(suffix_among(path, suffixes))]
