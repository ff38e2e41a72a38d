"""Places landmarks on meshes by registration, the method of ALPACA, for comparison.

    python benchmarks/mesh_peer.py ../shared/data/mouse_mesh

A template's points are aligned by their principal axes and by ICP with scale, and then deformed by
coherent point drift (pycpd). The landmarks follow, and are moved onto the surface. The settings are
chosen on `val`, which favours the peer. It needs SciPy and pycpd beside this package.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from pycpd import DeformableRegistration
from scipy.spatial import KDTree

from keras_landmarks._geometry.affines import best_fit, index_to_mm
from keras_landmarks._tasks.landmarks.examples import load_labelled
from keras_landmarks._tasks.landmarks.mean_shape import aligned_shapes, mean_shape
from keras_landmarks._tasks.landmarks.recipe import LandmarksData
from keras_landmarks.io import read_mesh
from keras_landmarks.io.meshes.surface import Surface

#: Rigidity and the width of the motion's coherence, for a specimen 25 units long.
SETTINGS = [(2, 2), (2, 4), (8, 4)]


class Specimen(NamedTuple):
    cloud: np.ndarray
    landmarks: np.ndarray
    surface: Surface


def read(folder: Path, count: int) -> list[Specimen]:
    specimens = []
    for case in load_labelled(LandmarksData(path=folder)).cases:
        mesh = read_mesh(case.source)
        dense = trimesh.sample.sample_surface(trimesh.Trimesh(*mesh), 10 * count, seed=0)[0]
        # Farthest points cover the surface evenly, as ALPACA's voxel grid does.
        chosen, gaps = [0], np.full(len(dense), np.inf)
        while len(chosen) < count:
            gaps = np.minimum(gaps, np.square(dense - dense[chosen[-1]]).sum(1))
            chosen.append(gaps.argmax())
        specimens.append(Specimen(np.array(dense[chosen]), case.points, Surface(mesh)))
    return specimens


def aligned(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    tree, fits = KDTree(target), []
    axes = [np.linalg.eigh(np.cov(cloud.T)).eigenvectors for cloud in (source, target)]
    for signs in itertools.product((1, -1), repeat=3):
        if np.linalg.det(turn := axes[1] * signs @ axes[0].T) > 0:
            size = np.sqrt(target.var(0).sum() / source.var(0).sum())
            moved = size * (source - source.mean(0)) @ turn.T + target.mean(0)
            for _ in range(25):
                gaps, nearest = tree.query(moved)
                moved = index_to_mm(moved, best_fit(moved, target[nearest]))
            fits.append((gaps.mean(), best_fit(source, moved, scale=True)))
    return min(fits, key=lambda fit: fit[0])[1]


def transfer(template: Specimen, target: Specimen, alpha: float, beta: float) -> np.ndarray:
    fit, scale = aligned(template.cloud, target.cloud), 25 / target.surface.diameter
    source = scale * index_to_mm(np.vstack([template.cloud, template.landmarks]), fit)
    drift = DeformableRegistration(
        X=scale * target.cloud, Y=source, alpha=alpha, beta=beta, sigma2=0.5, low_rank=True,
        num_eig=150, max_iterations=60, tolerance=1e-4,
    )  # fmt: skip
    return target.surface.nearest(drift.register()[0][-len(template.landmarks) :] / scale)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--points", type=int, default=3000)
    parser.add_argument("--templates", type=int, default=3)
    arguments = parser.parse_args()
    train, val = (read(arguments.data / part, arguments.points) for part in ("train", "val"))
    shapes = np.array([specimen.landmarks for specimen in train])
    mean, _ = mean_shape(shapes, rotate=True)
    order = np.argsort(np.square(aligned_shapes(shapes, mean) - mean).sum((1, 2)))
    labels = np.array([specimen.landmarks for specimen in val])

    def error(points: np.ndarray) -> float:
        return float(np.linalg.norm(points - labels, axis=-1).mean())

    results = {}
    for setting in SETTINGS:
        began = time.perf_counter()
        results[setting] = np.array([transfer(train[order[0]], x, *setting) for x in val])
        seconds = (time.perf_counter() - began) / len(val)
        print(f"{setting}: {error(results[setting]):.3f} mm, {seconds:.1f} s a mesh", flush=True)
    best = min(results, key=lambda setting: error(results[setting]))
    more = [[transfer(train[n], x, *best) for x in val] for n in order[1 : arguments.templates]]
    median = np.median([results[best], *more], axis=0)
    print(f"the median of {arguments.templates} templates: {error(median):.3f} mm")


if __name__ == "__main__":
    main()
