"""Runs a landmark model, in any runtime, on a scan's file."""

import warnings
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import corners_mm, index_to_mm, voxel_spacing
from keras_landmarks._geometry.anatomy import MAX_SEARCH_SIDE
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS, load_for_model, open_source
from keras_landmarks._tasks.landmarks.metadata import (
    LandmarksMetadata,
    LandmarksPredictor,
    landmark_names,
)
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks._tasks.landmarks.scan_pictures import ScanView
from keras_landmarks._tasks.landmarks.specimens import Located
from keras_landmarks._tasks.landmarks.unoriented import check_sides, reorientation_for
from keras_landmarks.io import Scan
from keras_landmarks.io.scans.placement import sizes_text
from keras_landmarks.io.spatial_types import StoredScan

# A training scan is up to 40 coarse voxels across. Outside this range, the voxel size is suspect.
USUAL_COARSE_VOXELS = (22, 52)
UNITS = "Check that it is the model's kind of specimen, in the units of the training meshes."


def model_inputs(scan: Scan) -> Arrays:
    return {"images": scan.array[None, ..., None], "affine": scan.affine[None]}


def locate(
    predictor: LandmarksPredictor, path: Path, data: LandmarksData
) -> tuple[ScanView, Located]:
    """A model that takes no affine, such as a `VoteLandmarker`, gets the voxels as they are."""
    metadata, given = predictor.metadata, SCAN_KINDS.of(path).gives
    if (taken := metadata.get("input", "scan")) != given:
        raise InputError(f"{path} is not a {taken}, which is what this model was trained on.")
    stored = open_source(path, data)
    is_placed = "affine" in predictor.inputs
    sides = check_sides(path, stored, data.orientation, metadata) if is_placed else ""
    reorientation = reorientation_for(path, stored, data.orientation, metadata)
    scan = load_for_model(path, stored, reorientation, metadata.get("fine_spacing_mm"))
    widest = np.ptp(corners_mm(scan.array.shape, scan.affine), axis=0).max()
    limit = MAX_SEARCH_SIDE * metadata.get("coarse_spacing_mm", np.inf)
    if widest > limit and given == "mesh":
        raise InputError(f"{path} is {widest:.0f} mm across, far more than in training. {UNITS}")
    if widest > limit:
        raise InputError(
            f"{path} is {widest:.0f} mm across, and this model searches at most {limit:.0f} mm. "
            f"Check its voxel size, {sizes_text(voxel_spacing(stored.affine))} mm, or crop it."
        )
    outputs = {key: value[0] for key, value in predictor(model_inputs(scan)).items()}
    if not outputs["found"].any():
        advice = UNITS if given == "mesh" else _why_not(stored, metadata)
        warnings.warn(f"{path}: no point was found. {advice}", stacklevel=2)
    count, voxel = len(outputs["points"]), voxel_spacing(scan.affine).prod() ** (1 / 3)
    return ScanView(scan), Located(
        stem=SCAN_KINDS.stem(path),
        names=landmark_names(metadata, count),
        points=onto_surface(index_to_mm(outputs["points"], scan.affine), path, data, metadata),
        found=outputs["found"],
        scores=outputs["scores"],
        radius=outputs.get("radius_mm", outputs["spread"] * voxel),
        sides=sides,
        reorientation=reorientation,
    )


def onto_surface(
    points_mm: np.ndarray, path: Path, data: LandmarksData, metadata: LandmarksMetadata
) -> np.ndarray:
    """Moves the landmarks whose training labels lay on the surface onto this mesh."""
    is_on = np.array(metadata.get("on_surface", [False]))[:, None]
    if not (is_on.any() and (surface := SCAN_KINDS.of(path).surface(path, data))):
        return points_mm
    return np.where(is_on, surface.nearest(points_mm), points_mm)


def _why_not(stored: StoredScan, metadata: LandmarksMetadata) -> str:
    """Suggests the likely reason why the model found nothing in a scan."""
    if "coarse_spacing_mm" in metadata:
        voxel, fine_mm = voxel_spacing(stored.affine), metadata["fine_spacing_mm"]
        sides_mm = voxel * stored.shape
        across = np.cbrt(sides_mm.prod()) / metadata["coarse_spacing_mm"]
        # Programs write 1 mm when they do not know the voxel size.
        is_default = 1 in voxel and not 0.5 <= fine_mm <= 2
        if stored.unsized or is_default or across != np.clip(across, *USUAL_COARSE_VOXELS):
            return (
                f"Check its voxel size: {sizes_text(voxel)} mm makes the scan "
                f"{sizes_text(sides_mm)} mm, and the model knows scans of up to "
                f"{40 * metadata['coarse_spacing_mm']:.3g} mm across, at {fine_mm:g} mm."
            )
    return "Check that it shows the model's kind of specimen, with the same kind of contrast."
