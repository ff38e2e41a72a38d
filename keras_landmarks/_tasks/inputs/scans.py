"""3D scans as a kind of input, and the flags for what their files leave unstated."""

import re
from abc import abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, PositiveFloat, field_validator

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import axis_directions
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.inputs.kind import InputKinds, SingleInput
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, DataSettings, flag
from keras_landmarks.io.meshes.read import MESH_SUFFIXES, read_mesh
from keras_landmarks.io.meshes.surface import Surface
from keras_landmarks.io.scan_folders import find_scans, holds_scans, scan_stem
from keras_landmarks.io.scans.placement import ORIENTATION_FORM, reorientation_to
from keras_landmarks.io.scans.read_write import load_scan, open_scan, scan_files
from keras_landmarks.io.spatial_types import Scan, StoredScan

SCAN_COMMANDS = (*LABEL_COMMANDS, "predict", "export")
# Larger scans are averaged down while they are read.
MAX_WORKING_VOXELS = 512**3


def _upper_case(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


CoordinateSystem = Annotated[Literal["LPS", "RAS"] | None, BeforeValidator(_upper_case)]


class ScanData(DataSettings):
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = flag(
        "Scans: the voxel size in mm of files that state none, as X,Y,Z or one number.",
        *SCAN_COMMANDS,
    )
    orientation: str | None = flag(
        "Scans: for files that state none, the sides that the array's three axes run towards, "
        "such as LPS or RAS.",
        *SCAN_COMMANDS,
    )

    mesh_system: CoordinateSystem = flag(
        "Meshes: LPS or RAS, for files that do not say. The default is LPS, as in Slicer.",
        *SCAN_COMMANDS,
    )

    @field_validator("orientation")
    @classmethod
    def _three_sides(cls, value: str | None) -> str | None:
        if value is not None and axis_directions(value := value.strip().upper()) is None:
            raise ValueError(f"give {ORIENTATION_FORM}")
        return value

    @field_validator("spacing", mode="before")
    @classmethod
    def _one_or_three_numbers(cls, value: Any) -> Any:
        if value is None:
            return None
        numbers = re.split(r"\s*[,x\s]\s*", value.strip()) if isinstance(value, str) else value
        numbers = np.ravel(np.array(numbers, object)).tolist()
        if len(numbers) not in (1, 3) or any(isinstance(number, bool) for number in numbers):
            raise ValueError("give one or three sizes in mm, like 0.05 or 0.5,0.5,2")
        return numbers * (3 // len(numbers))


class ScanKind(SingleInput):
    """A kind of source that can be read as a scan. The landmarks task takes any of these."""

    gives, rank, further_inputs = "scan", 5, ("affine",)
    # A few scans are enough, because each gives a network hundreds of crops.
    sample_counts = (4, 2)

    @abstractmethod
    def open(self, source: Path, data: ScanData) -> StoredScan:
        """Reads the shape and the affine. The voxels are read later, one slice at a time."""

    def surface(self, source: Path, data: ScanData) -> Surface | None:
        """The surface that the voxels were made from, if they were."""
        return None

    def sample(self, predictor: Predictor, name: str, source: Path, data: Any) -> Arrays:
        scan = read_for_model(source, data, predictor.metadata.get("fine_spacing_mm"))
        return {name: scan.array[..., None], "affine": scan.affine}


class ScanFiles(ScanKind):
    """Everything that `io.read_scan` reads."""

    find = staticmethod(find_scans)
    lies_in = staticmethod(holds_scans)
    stem = staticmethod(scan_stem)
    files_of = staticmethod(scan_files)

    def open(self, source: Path, data: ScanData) -> StoredScan:
        return open_scan(source, data.spacing)


class MeshFiles(ScanKind):
    gives, suffixes = "mesh", MESH_SUFFIXES

    def open(self, source: Path, data: ScanData) -> StoredScan:
        return self.surface(source, data).as_scan()

    def surface(self, source: Path, data: ScanData) -> Surface:
        status = source.stat()
        return _surface(source, data.mesh_system, (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _surface(source: Path, system: str | None, version: tuple[int, int]) -> Surface:
    """A mesh has no header to glance at, and each step of its prediction needs the surface."""
    if not len(surface := Surface(read_mesh(source, coordinate_system=system))):
        raise InputError(f"{source} has no surface: none of its triangles has an area.")
    return surface


SCAN_KINDS = InputKinds[ScanKind]([ScanFiles(), MeshFiles()])


def open_source(source: Path, data: ScanData) -> StoredScan:
    return SCAN_KINDS.of(source).open(source, data)


def read_for_model(source: Path, data: ScanData, spacing_mm: float | None) -> Scan:
    stored = open_source(source, data)
    reorientation = reorientation_to(source, stored, data.orientation)
    return load_for_model(source, stored, reorientation, spacing_mm)


def load_for_model(
    source: Path, stored: StoredScan, reorientation: np.ndarray, spacing_mm: float | None
) -> Scan:
    """Reads the voxels, and averages them down to the model's spacing if it has one."""
    reoriented = stored._replace(affine=reorientation @ stored.affine)
    most = None if spacing_mm is None else MAX_WORKING_VOXELS
    return load_scan(source, reoriented, shrink_to_mm=spacing_mm, max_voxels=most)
