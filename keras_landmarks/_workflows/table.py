"""Gathers a folder of points files into one table for statistics."""

import warnings
from collections import Counter
from pathlib import Path, PureWindowsPath

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import prepare_output
from keras_landmarks._progress import note
from keras_landmarks._workflows.ledger import Ledger
from keras_landmarks.io import Landmarks, TpsRecord
from keras_landmarks.io.points.matching import coincident_points
from keras_landmarks.io.points.specimen_tables import write_tps_table, write_wide_csv
from keras_landmarks.io.points_folder import Specimens, read_specimens

#: A point that moved less than this was only rounded, by the number of its coordinates. tpsDig
#: rounds to whole pixels when it saves.
ROUNDING = {2: 0.51, 3: 1e-4}


def table(
    folder: str | Path,
    output: str | Path,
    *,
    coordinate_system: str | None = None,
    details: bool = False,
) -> Path:
    """Gathers the points files in `folder`, as they are now, into a `.csv` or `.tps` file.

    Points in 3D are LPS millimetres, and are matched by name. Those of photographs keep the
    numbers, the order and the scales of their TPS files.

    Args:
        folder: One points file a specimen, named after it, or any number of TPS files.
        output: Must not exist yet.
        coordinate_system: "LPS" or "RAS", for files that do not state their own.
        details: Adds to a `.csv` the radius that `predict` gave each point, and whether the point
            has been corrected since.
    """
    folder, output = Path(folder), Path(output)
    if output.suffix.lower() not in (".csv", ".tps"):
        raise InputError(f"{output}: the table's name must end in .csv or .tps.")
    if details and output.suffix.lower() != ".csv":
        raise InputError(f"{output}: TPS has no place for --details. Write a .csv file.")
    prepare_output(output)
    specimens = read_specimens(folder, coordinate_system)
    names, points, stems = specimens[:3]
    is_flat = points.shape[2] == 2
    if output.suffix.lower() == ".csv":
        scales = np.array(specimens.scales, float)
        further = {"scale": scales} if is_flat and np.isfinite(scales).any() else {}
        write_wide_csv(
            output, stems, names, points, further | (_details(specimens) if details else {})
        )
    else:
        write_tps_table(output, _records(specimens))
        if names != [str(number + 1) for number in range(len(names))] or not is_flat:
            note(f"TPS keeps no landmark names. Their order is: {', '.join(names)}.")
    _remark_on(specimens)
    unit = "pixels, with y up" if is_flat else "LPS mm"
    note(f"Wrote {output}. Specimens: {len(stems)}. Landmarks: {len(names)}, in {unit}.")
    return output


def _records(specimens: Specimens) -> list[TpsRecord]:
    """The points of curves follow the landmarks, as MorphoJ and geomorph's defaults need them."""
    images = [PureWindowsPath(getattr(x, "image", "")).name for x in specimens.stored]
    parts = zip(specimens.points, images, specimens.stems, specimens.scales, strict=True)
    return [TpsRecord(points, (), image, stem, scale) for points, image, stem, scale in parts]


def _details(specimens: Specimens) -> dict[str, np.ndarray]:
    """Each landmark's radius, and 1 or 0 for corrected. Both are NaN without a record."""
    ledger, rank = Ledger(specimens.paths[0].parent), specimens.points.shape[2]
    radii, corrected = np.full((2, *specimens.points.shape[:2]), np.nan)
    for row, path in enumerate(specimens.paths):
        predicted = ledger.entries.get(path.name, {}).get("points", {})
        for column, name in enumerate(specimens.names):
            if name in predicted:
                radii[row, column], *then = predicted[name]
                now = specimens.points[row, column]
                same = np.allclose(now, then or np.nan, 0, ROUNDING[rank], equal_nan=True)
                corrected[row, column] = not same
    if unknown := int(np.isnan(radii).all(1).sum()):
        note(f"Specimens without details, as `predict` has no record of them here: {unknown}")
    kinds = {"radius": radii, "corrected": corrected}
    return {
        f"{name}_{kind}": values[:, column]
        for kind, values in kinds.items()
        for column, name in enumerate(specimens.names)
    }


def _remark_on(specimens: Specimens) -> None:
    for points, stem, path, stored in zip(*specimens[1:], strict=True):
        if isinstance(stored, Landmarks) and not stored.names:
            note(f"{path} holds no points, only a header.")
        elif (missing := np.isnan(points[:, 0])).any():
            note(f"{stem} lacks {', '.join(np.array(specimens.names)[missing])}.")
        if isinstance(stored, Landmarks) and (doubt := coincident_points(stored)):
            warnings.warn(f"{path}: {doubt}", stacklevel=3)
    if repeated := [stem for stem, count in Counter(specimens.stems).items() if count > 1]:
        note(f"These have more than one row, as their records differ: {', '.join(repeated)}.")
    if len({scale is None for scale in specimens.scales}) > 1:
        warnings.warn("Only some records have a SCALE, so sizes cannot be compared.", stacklevel=3)
