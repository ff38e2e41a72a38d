"""Meshes as scanners and Slicer save them (case 53)."""

import struct
import sys

import numpy as np
import pytest
import trimesh

from keras_landmarks import InputError
from keras_landmarks.io import Mesh, read_mesh
from keras_landmarks.io.meshes.surface import Surface

BALL = trimesh.creation.icosphere(2, radius=5).apply_translation([10, 20, 30])
FORMS = {
    "a.ply": lambda mesh: mesh.export(file_type="ply"),
    "text.PLY": lambda mesh: mesh.export(file_type="ply", encoding="ascii"),
    "a.obj": lambda mesh: mesh.export(file_type="obj").encode(),
    "a.stl": lambda mesh: mesh.export(file_type="stl"),
    "text.stl": lambda mesh: mesh.export(file_type="stl_ascii").encode(),
}


def voxels(mesh):
    stored = Surface(mesh).as_scan()
    return np.array(list(stored.slices())).T, stored.affine


def in_ras(name, content):
    if name == "a.stl":
        return b"3D Slicer output. SPACE=RAS".ljust(80) + content[80:]
    if name == "a.obj":
        return b"# 3D Slicer output. SPACE=RAS\n" + content
    if name == "text.stl":
        return content.replace(b"solid", b"solid 3D Slicer output. SPACE=RAS", 1)
    return content.replace(b"element", b"comment SPACE=RAS\nelement", 1)


@pytest.mark.parametrize("name", FORMS)
def test_each_format_is_read_in_lps_and_refused_when_cut(tmp_path, name):
    path, content = tmp_path / name, FORMS[name](BALL)

    def corners(**options):
        vertices, faces = read_mesh(path, **options)
        return vertices[faces]

    path.write_bytes(content)
    np.testing.assert_allclose(corners(), BALL.triangles, atol=1e-5)
    flipped = BALL.triangles * (-1, -1, 1)
    np.testing.assert_allclose(corners(coordinate_system="RAS"), flipped, atol=1e-5)
    path.write_bytes(in_ras(name, content))
    np.testing.assert_allclose(corners(), flipped, atol=1e-5)
    for share in (0, 0.01, 0.3, 0.8, 0.97):
        path.write_bytes(content[: int(share * len(content))].rstrip())
        with pytest.raises(InputError, match=f"{name}.*truncated"):
            read_mesh(path)


def test_a_spoilt_mesh_gives_the_clean_meshs_voxels(tmp_path):
    clean, affine = voxels(Mesh(BALL.vertices, BALL.faces))
    spacing = affine[0, 0]
    assert clean.sum() * spacing**2 == pytest.approx(BALL.area, rel=1e-3)
    centre = np.argwhere(clean).T @ clean[clean > 0] / clean.sum(dtype=float)
    np.testing.assert_allclose(centre * spacing + affine[:3, 3], [10, 20, 30], atol=0.005)

    count = len(BALL.vertices)
    crumbs = [BALL.vertices[0] + away + np.eye(3) for away in (6, 1e5)]
    vertices = np.vstack([BALL.vertices, np.full((1, 3), np.nan), *crumbs])
    faces = np.vstack([BALL.faces, [0, 1, count], [0, 0, 1], count + np.arange(1, 7).reshape(2, 3)])
    faces[::2] = faces[::2, ::-1]
    trimesh.Trimesh(vertices, faces, process=False).export(tmp_path / "a.ply")
    spoilt, spoilt_affine = voxels(read_mesh(tmp_path / "a.ply"))
    np.testing.assert_array_equal(spoilt_affine, affine)
    np.testing.assert_allclose(spoilt, clean, atol=1e-3)
    holed, _ = voxels(Mesh(BALL.vertices, BALL.faces[3:]))
    assert np.mean(np.abs(holed - clean)[clean > 0] > 1e-3) < 0.02


def test_a_separate_part_of_some_size_is_kept():
    two = trimesh.util.concatenate(BALL, BALL.copy().apply_translation([25, 0, 0]))
    assert len(Surface(Mesh(two.vertices, two.faces))) == 2 * len(BALL.faces)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e3])
def test_the_nearest_point_is_exact_on_large_triangles_in_any_unit(rng, unit):
    box = trimesh.creation.box((2, 4, 6))
    points = np.vstack([rng.normal(size=(30, 3)) * 8, [0.9, 0, 0], [np.nan] * 3])
    points[:30, 0] += 2 * np.sign(points[:30, 0])
    expected = points.clip(*box.bounds)
    expected[30, 0] = 1
    found = Surface(Mesh(box.vertices * unit, box.faces)).nearest(points * unit)
    np.testing.assert_allclose(found / unit, expected, atol=1e-9)


def test_too_many_triangles_are_refused_by_the_header(tmp_path):
    (tmp_path / "a.ply").write_bytes(FORMS["a.ply"](BALL).replace(b"face 320", b"face 20000001"))
    with (tmp_path / "a.stl").open("wb") as file:
        file.write(bytes(80) + struct.pack("<I", 20_000_001))
        file.truncate(84 + 50 * 20_000_001)
    for name in ("a.ply", "a.stl"):
        with pytest.raises(InputError, match="the limit is 20,000,000"):
            read_mesh(tmp_path / name)


def test_a_point_cloud_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    trimesh.PointCloud(BALL.vertices).export(tmp_path / "a.ply")
    with pytest.raises(InputError, match="point cloud"):
        read_mesh(tmp_path / "a.ply")
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(InputError, match=r"keras-landmarks\[meshes\]"):
        read_mesh(tmp_path / "a.ply")
