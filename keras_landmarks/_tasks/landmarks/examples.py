"""A folder of scans and their points files, paired by stem and matched by landmark name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import index_to_mm
from keras_landmarks._progress import note
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS, open_source, read_for_model
from keras_landmarks._tasks.landmarks.metadata import LandmarksMetadata, LandmarksPredictor
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.specimens import LabelledSpecimen
from keras_landmarks._tasks.landmarks.unoriented import inherited, kinds_among, reorientation_for
from keras_landmarks.io import Landmarks, Scan, ScanHeader, read_landmarks
from keras_landmarks.io.points.matching import match_by_name, refuse_differing_copies
from keras_landmarks.io.scan_folders import (
    find_points,
    pair_by_stem,
    points_folders,
    why_not_points,
)


@dataclass(frozen=True, eq=False)
class LabelledScan(LabelledSpecimen):
    """A scan or a mesh. Its points are reoriented as it is."""

    data: LandmarksData

    def read(self, spacing_mm: float | None = None) -> Scan:
        return read_for_model(self.source, self.data, spacing_mm)


@dataclass(frozen=True)
class LabelledScans:
    names: list[str]
    cases: list[LabelledScan]
    #: Scans with no points file, or with none of the landmarks placed.
    unlabelled: list[Path]

    @property
    def placed(self) -> np.ndarray:
        """(K,) whether each landmark is placed in at least one scan."""
        return np.any([case.placed for case in self.cases], axis=0)


def training_scans(data: LandmarksData, start: LandmarksMetadata) -> list[LabelledScan]:
    """When fine-tuning, the scans take the landmark order and orientation of `start`."""
    cases = _with_placed_landmarks(data, start.get("names"))
    if start and not data.orientation:
        kinds = kinds_among([case.source for case in cases], data)
        if letters := inherited(kinds, start):
            return _with_placed_landmarks(data.updated(orientation=letters), start.get("names"))
    return cases


def evaluation_scans(data: LandmarksData, predictor: LandmarksPredictor) -> list[LabelledScan]:
    metadata = predictor.metadata
    labelled = load_labelled(data, metadata.get("names"), metadata)
    placed = labelled.placed
    if labelled.unlabelled:
        note(f"Scans without points, not scored: {len(labelled.unlabelled)}")
    if not placed.all():
        note(f"Labelled in no scan, not scored: {', '.join(compress(labelled.names, ~placed))}")
    if "names" not in metadata:
        note("The model has no landmark names, so its points are paired by their order.")
    return labelled.cases


def _with_placed_landmarks(data: LandmarksData, known: list[str] | None) -> list[LabelledScan]:
    """Drops the landmarks that no scan places. If the rest are `known`, they take that order."""
    labelled = load_labelled(data)
    placed = labelled.placed
    if known and len(known) == placed.sum():
        reordered = load_labelled(data, known)
        if reordered.placed.all():
            return reordered.cases
    if not placed.all():
        note(f"Left out, as no scan places them: {', '.join(compress(labelled.names, ~placed))}")
    names = list(compress(labelled.names, placed))
    return [replace(case, names=names, points=case.points[placed]) for case in labelled.cases]


def load_labelled(
    data: LandmarksData,
    names: Sequence[str] | None = None,
    metadata: LandmarksMetadata | None = None,
) -> LabelledScans:
    """Reads the points but no voxels, in the order of `names` and oriented as `metadata` says."""
    pairs, _ = pair_files(data, (metadata or {}).get("input"))
    read = {
        scan: read_points(data, scan, files, metadata) for scan, files in pairs.items() if files
    }
    labelled = gather(data, pairs, read, names)
    if not labelled.cases and names and read:
        scan, landmarks = next(iter(read.items()))
        raise InputError(
            f"No scan in {data.path} has any of the model's landmarks ({listing(names)}) placed. "
            f"{pairs[scan][0]} has {listing(landmarks.names)}."
        )
    if not labelled.cases:
        raise InputError(no_labelled_scan(data, len(pairs)))
    return labelled


def pair_files(
    data: LandmarksData, wanted: str | None = None
) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each specimen's points files, and the points files that have none.

    A scan may have its own surface beside it. Then the scan counts, unless a "mesh" is `wanted`.
    """
    meshes = SCAN_KINDS.giving("mesh").find(data.path)
    scans = [x for x in SCAN_KINDS.giving("scan").find(data.path) if x not in meshes]
    if not (meshes and scans):
        return _pair(data, meshes or scans)
    by_scan, by_mesh = _pair(data, scans), _pair(data, meshes)
    labelled = [scan for scan, files in by_scan[0].items() if files]
    taken = {path for files in by_scan[0].values() for path in files}
    own = [mesh for mesh, files in by_mesh[0].items() if set(files) - taken]
    if own and labelled:
        raise mixed_kinds(data.path, labelled[0], own[0])
    return by_mesh if own or wanted == "mesh" else by_scan


def mixed_kinds(folder: Path, one: Path, other: Path) -> InputError:
    return InputError(
        f"{folder} mixes labelled data of different kinds, such as {one.name} and {other.name}. A "
        "model learns from scans, meshes or photographs, so give each kind a folder of its own."
    )


def _pair(data: LandmarksData, scans: list[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    is_one_scan = scans == [data.path]
    main = data.points or (data.path.resolve().parent if is_one_scan else data.path)
    files = find_points(main)
    folders = {folder for scan in scans for folder in points_folders(scan, data.path, data.points)}
    others = [folder for folder in sorted(folders) if not folder.samefile(main)]
    further = [path for folder in others for path in find_points(folder)]
    by_stem = pair_by_stem(scans, files + further, SCAN_KINDS.stem)
    pairs = {scan: _likeliest(own) for scan, own in by_stem.items()}
    owners: dict[Path, Path] = {}
    for scan, paired in pairs.items():
        for path in paired:
            if owners.setdefault(path, scan) != scan:
                raise InputError(
                    f"{path} fits two scans, {owners[path].name} and {scan.name}. Remove one."
                )
    strays = [path for path in files if not (is_one_scan or path in owners or why_not_points(path))]
    return pairs, strays


def read_points(
    data: LandmarksData,
    scan: Path,
    files: Sequence[Path],
    metadata: LandmarksMetadata | None = None,
) -> Landmarks:
    """The points of one scan. Several files are allowed if they agree, as saved copies do."""
    # Few points files need the scan's grid, so its header is left unread where it can be.
    grid: Path | ScanHeader = scan
    reorientation, system = np.eye(4), data.coordinate_system
    if data.spacing or data.orientation or "orientations" in (metadata or {}):
        stored = open_source(scan, data)
        grid = ScanHeader(stored.shape, stored.affine)
        reorientation = reorientation_for(scan, stored, data.orientation, metadata or {})
    read = {path: read_landmarks(path, scan=grid, coordinate_system=system) for path in files}
    refuse_differing_copies(read)
    names, points_mm = read[files[0]]
    return Landmarks(names, index_to_mm(points_mm, reorientation))


def gather(
    data: LandmarksData,
    pairs: Mapping[Path, Sequence[Path]],
    read: Mapping[Path, Landmarks],
    names: Sequence[str] | None = None,
) -> LabelledScans:
    """Matches the landmarks of all scans by name. `read` maps each scan to its points."""
    scans = [scan for scan, landmarks in read.items() if landmarks.labelled.any()]
    found_names, points, _ = match_by_name({pairs[scan][0]: read[scan] for scan in scans}, names)
    cases = {
        scan: LabelledScan(scan, pairs[scan][0], found_names, points_mm, data)
        for scan, points_mm in zip(scans, points, strict=True)
        if np.isfinite(points_mm).any()
    }
    return LabelledScans(found_names, list(cases.values()), [s for s in pairs if s not in cases])


def no_labelled_scan(data: LandmarksData, scan_count: int) -> str:
    if not scan_count:
        return f"{data.path} holds no scans: NIfTI, NRRD, MHA, stacks of slices, or meshes."
    place = f"in {data.points}" if data.points else "beside it, or in the folder given by --points"
    return (
        f"{data.path} holds no labelled scan, only {scan_count} without points. Each needs a "
        f"points file of the same stem (A.mrk.json for A.nii.gz) {place}."
    )


def listing(names: Sequence[object], limit: int = 6) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more


def _likeliest(files: list[Path]) -> list[Path]:
    """Drops files that hold no points. If none does, tables stay, so reading them says why not."""
    points = [path for path in files if not why_not_points(path)]
    return points or [path for path in files if path.suffix.lower() != ".json"]
