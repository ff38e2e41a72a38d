"""Times `predict` for one mesh after start-up, and spoils the meshes to see how far points move.

python benchmarks/meshes.py MODEL ../shared/data/mouse_mesh/val
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh
from figures import resident_gb

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.io import read_landmarks, read_mesh


def spoilt(path: Path, rng: np.random.Generator) -> trimesh.Trimesh:
    """Half the faces are flipped, 2% are holes, 20 vertices are NaN, and 30 fragments lie about."""
    vertices, faces = read_mesh(path)
    size = np.ptp(vertices, axis=0).max()
    crumbs = (
        vertices.mean(0) + rng.normal(0, size, (30, 1, 3)) + rng.normal(0, size / 50, (30, 3, 3))
    )
    faces = np.where(rng.random((len(faces), 1)) < 0.5, faces, faces[:, ::-1])
    faces = np.vstack(
        [faces[rng.random(len(faces)) > 0.02], len(vertices) + np.arange(90).reshape(30, 3)]
    )
    vertices[rng.choice(len(vertices), 20)] = np.nan
    return trimesh.Trimesh(np.vstack([vertices, *crumbs]), faces, process=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    prepare_tensorflow()
    task, predictor = open_predictor(arguments.model)
    paths, rng = task.find_inputs(arguments.data), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def predict(path: Path) -> tuple[np.ndarray, float]:
            began = time.perf_counter()
            task.predict(predictor, path, folder, task.data_settings(folder, {}))
            seconds = time.perf_counter() - began
            return read_landmarks(folder / f"{path.stem}.mrk.json").points_mm, seconds

        clean, seconds = zip(*map(predict, paths), strict=True)
        print(f"{np.median(seconds[1:]):.2f} s a mesh, and at most {max(seconds[1:]):.2f}")
        moved = []
        for path, points in zip(paths, clean, strict=True):
            spoilt(path, rng).export(folder / "spoilt.ply")
            moved.append(np.linalg.norm(predict(folder / "spoilt.ply")[0] - points, axis=1))
        print(f"spoilt: points move by {np.mean(moved):.3f} mm, and at most {np.max(moved):.3f}")
        large = trimesh.Trimesh(*read_mesh(paths[0]), process=False)
        large = trimesh.util.concatenate([large.subdivide(iterations=3)] * 2)
        large.export(folder / "large.ply")
        count, large = len(large.faces), None
        points, took = predict(folder / "large.ply")
        gap = np.linalg.norm(points - clean[0], axis=1).mean()
        print(f"{count:,} triangles: {took:.1f} s, {resident_gb():.1f} GB, {gap:.3f} mm away")


if __name__ == "__main__":
    main()
