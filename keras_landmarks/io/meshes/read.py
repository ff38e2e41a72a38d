"""Reads PLY, OBJ and STL files through trimesh, which on its own accepts a truncated one."""

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._extras import import_extra
from keras_landmarks.io.limits import MAX_COORDINATE_MM, MAX_MESH_BYTES, MAX_TRIANGLES
from keras_landmarks.io.problems import truncated
from keras_landmarks.io.spatial_types import to_lps

MESH_SUFFIXES = (".ply", ".obj", ".stl")
_GLANCE_BYTES = 65_536
_STL_HEADER, _STL_TRIANGLE = 84, 50


class Mesh(NamedTuple):
    """A surface of triangles.

    Attributes:
        vertices: (V, 3) LPS millimetres.
        faces: (F, 3) rows of `vertices`.

    >>> Mesh(np.eye(3), np.array([[0, 1, 2]])).faces.shape
    (1, 3)
    """

    vertices: np.ndarray
    faces: np.ndarray


def read_mesh(path: str | Path, *, coordinate_system: str | None = None) -> Mesh:
    """Reads a PLY, OBJ or STL file, without the triangles that have a NaN vertex.

    It needs the extra `meshes`. Colours and textures are not read.

    Args:
        path: The mesh file. Slicer notes `SPACE=RAS` or `SPACE=LPS` in its header.
        coordinate_system: "LPS" or "RAS", for a file that does not say. The default is LPS, as in
            Slicer.

    Raises:
        ValueError: The file is damaged, has no triangles or is past a limit.
    """
    path = Path(path)
    trimesh, suffix = import_trimesh(path), path.suffix.lower()
    if suffix not in MESH_SUFFIXES or not path.is_file():
        raise InputError(f"{path} is not a mesh file: {', '.join(MESH_SUFFIXES)}.")
    if (size := path.stat().st_size) > MAX_MESH_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_MESH_BYTES:,} bytes.")
    with path.open("rb") as file:
        start = file.read(_GLANCE_BYTES)
        file.seek(max(size - _GLANCE_BYTES, 0))
        end = file.read()
        header, stated_faces = _HEADERS[suffix](path, start, end, size)
        _refuse_too_many(path, stated_faces)
        file.seek(0)
        try:
            # An open file, so that no other file that it names is ever read.
            with np.errstate(all="ignore"):
                loaded = trimesh.load_mesh(file, suffix[1:], process=False, skip_materials=True)
            vertices, faces = np.array(loaded.vertices, float), np.array(loaded.faces, np.int64)
        except Exception as error:  # Each of its parsers has exceptions of its own.
            raise InputError(f"{path} is truncated or damaged: {error!s:.200}") from error
    _refuse_too_many(path, len(faces))
    if len(faces) < stated_faces or ((faces < 0) | (faces >= len(vertices))).any():
        raise truncated(path)
    usable = (np.abs(vertices) <= MAX_COORDINATE_MM).all(axis=-1)
    if not len(faces) or not len(faces := faces[usable[faces].all(axis=1)]):
        raise InputError(f"{path} has no triangles. It is a point cloud, or it is truncated.")
    systems = [x.decode() for x in re.findall(rb"(?i)SPACE\s*=\s*(RAS|LPS)", header)]
    vertices = np.where(usable[:, None], vertices, 0.0)
    return Mesh(
        to_lps(path, vertices, systems or [coordinate_system or "LPS"], coordinate_system), faces
    )


def import_trimesh(path: Path | str) -> Any:
    return import_extra("trimesh", "meshes", f"{path} is a mesh")


def _refuse_too_many(path: Path, count: int) -> None:
    if count > MAX_TRIANGLES:
        raise InputError(
            f"{path} has {count:,} triangles, and the limit is {MAX_TRIANGLES:,}. Decimate it."
        )


# Each of these returns the header's text, and the number of faces that it states or else 0.


def _ply_header(path: Path, start: bytes, end: bytes, size: int) -> tuple[bytes, int]:
    header, found, _ = start.partition(b"end_header")
    if not found:
        raise InputError(f"{path} is truncated, or is not a PLY file: its header has no end.")
    faces = re.search(rb"element\s+face\s+(\d{1,18})", header)
    return header, int(faces[1]) if faces else 0


def _stl_header(path: Path, start: bytes, end: bytes, size: int) -> tuple[bytes, int]:
    (count,) = struct.unpack_from("<I", start.ljust(_STL_HEADER), _STL_HEADER - 4)
    if size == _STL_HEADER + count * _STL_TRIANGLE:
        return start[: _STL_HEADER - 4], count
    if b"endsolid" not in end.lower():
        raise truncated(path)
    return start.partition(b"\n")[0], 0


def _obj_header(path: Path, start: bytes, end: bytes, size: int) -> tuple[bytes, int]:
    # OBJ states no counts. A cut almost always falls inside a line, and programs end the last one.
    if end.rpartition(b"\n")[2].lstrip().startswith((b"f", b"v")):
        raise InputError(
            f"{path} seems truncated: it stops in the middle of a line. Copy it again, or if it "
            "is whole, end its last line."
        )
    return b"\n".join(re.findall(rb"(?m)^#.*", start)), 0


_HEADERS = {".ply": _ply_header, ".stl": _stl_header, ".obj": _obj_header}
