"""Finds points that do not lie on their mesh, LPS/RAS mix-ups, and duplicate meshes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.landmarks.checks.shapes import median_of_known
from keras_landmarks._tasks.landmarks.examples import LabelledScan, listing
from keras_landmarks.io.meshes.surface import Surface
from keras_landmarks.io.spatial_types import RAS_TO_LPS

#: A point is on the surface within this share of the mesh's diameter.
NEAR = 0.005
#: A landmark that lies off the surface on purpose may vary by this factor.
_VARIES = 4


@dataclass(frozen=True)
class SurfaceFit:
    case: LabelledScan
    diameter: float
    #: (K,) distances from the surface as shares of the diameter, and those with x and y negated.
    gaps: np.ndarray
    flipped_gaps: np.ndarray


def fit_to_surface(case: LabelledScan, surface: Surface) -> SurfaceFit:
    def gaps(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(surface.nearest(points) - points, axis=1) / surface.diameter

    stated = gaps(case.points)
    flipped = gaps(case.points @ RAS_TO_LPS[:3, :3]) if np.nanmax(stated) > NEAR else stated
    return SurfaceFit(case, surface.diameter, stated, flipped)


def check_surfaces(fits: Sequence[SurfaceFit]) -> Iterator[Finding]:
    if not fits:
        return
    # Some landmarks lie off the surface on purpose, such as the centre of a joint.
    usual = median_of_known(np.array([fit.gaps for fit in fits]))
    is_usual = len(fits) > 2 and np.nanmin(usual) <= NEAR
    limits = np.fmax(NEAR, _VARIES * usual if is_usual else 0)
    seen: dict[float, LabelledScan] = {}
    for fit in fits:
        case, off = fit.case, fit.gaps > limits
        if (first := seen.setdefault(fit.diameter, case)) is not case:
            message = (
                f"a duplicate of {first.source.name}. If one is held back and the other trained "
                "on, the score will flatter the model."
            )
            yield Finding("warning", case.source, message)
        if off.sum() > case.placed.sum() / 2:
            yield _misplaced(fit, limits, is_usual)
        elif off.any():
            gaps = fit.gaps * fit.diameter
            found = listing([f"{case.names[n]!r} ({gaps[n]:.2g} mm)" for n in np.flatnonzero(off)])
            yield Finding("warning", case.points_path, f"points off the surface: {found}.")


def _misplaced(fit: SurfaceFit, limits: np.ndarray, others_fit: bool) -> Finding:
    gap = np.nanmedian(fit.gaps)
    message = (
        f"{fit.case.source.name} does not lie under its points, which are {gap * fit.diameter:.2g} "
        "mm from its surface. "
    )
    if np.mean((fit.flipped_gaps <= limits)[fit.case.placed]) > 0.5:
        message += (
            "With x and y negated they fit, so this is likely an LPS/RAS mix-up. For a mesh that "
            "does not state its own, pass --mesh-system RAS."
        )
        return Finding("error", fit.case.points_path, message)
    message += "Check that they belong to it, in its units, and that it was not moved since."
    # A few landmarks may all lie inside the specimen.
    is_sure = others_fit or gap > 0.25 or fit.case.placed.sum() >= 8
    return Finding("error" if is_sure else "warning", fit.case.points_path, message)
