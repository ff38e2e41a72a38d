"""Reads MITK point sets (`.mps`). They are in LPS, and a point's id is its only name."""

import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, index_to_mm
from keras_landmarks.io.limits import MAX_POINTS_BYTES
from keras_landmarks.io.spatial_types import Landmarks
from keras_landmarks.io.text import read_text


def read_mps(path: Path) -> Landmarks:
    text = read_text(path, MAX_POINTS_BYTES)
    # XML entities can expand to any amount of text, or include another file.
    if "<!ENTITY" in text:
        raise InputError(f"{path} defines XML entities, which an MITK point set does not have.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is truncated or is not valid XML: {error}.") from None
    if root.find("point_set") is None:
        raise InputError(f"{path} is not an MITK point set: it has no <point_set>.")
    holders = root.findall(".//point/..")
    if len(holders) > 1:
        raise InputError(f"{path} holds {len(holders)} point sets or time steps. Save one.")
    holder = holders[0] if holders else root
    points = holder.findall("point")
    try:
        stored = np.array([[_number(x.findtext(a, "")) for a in "xyz"] for x in points])
        points_mm = index_to_mm(stored.reshape(-1, 3), _geometry(holder))
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} has a missing or damaged number: {error}.") from None
    return Landmarks([point.findtext("id", "") for point in points], points_mm)


def _geometry(holder: ElementTree.Element) -> np.ndarray:
    """Returns the affine from the stored coordinates to millimetres. Older files state none."""
    if holder.find("Geometry3D") is None:
        return np.eye(4)
    matrix, offset = holder.find("Geometry3D/IndexToWorld"), holder.find("Geometry3D/Offset")
    if matrix is None or offset is None:
        raise ValueError("its Geometry3D needs an IndexToWorld and an Offset")
    rows = [[_number(matrix.attrib[f"m_{i}_{j}"]) for j in range(3)] for i in range(3)]
    return compose(np.array(rows), [_number(offset.attrib[axis]) for axis in "xyz"])


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(repr(text))
    return number
