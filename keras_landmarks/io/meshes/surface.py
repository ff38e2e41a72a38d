"""A specimen's surface: its voxels, and the points on it that are nearest to others."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from keras_landmarks._geometry.affines import compose
from keras_landmarks.io.meshes.read import Mesh, import_trimesh
from keras_landmarks.io.spatial_types import StoredScan

#: The surface's diameter spans about this many voxels, and this many more surround it.
VOXELS_ACROSS, MARGIN = 200, 6
#: Pieces are connected if they touch on a grid of about this many cells across.
CELLS_ACROSS = 40
#: A separate piece with less than this share of the largest one's area is a loose fragment.
FRAGMENT_SHARE = 0.1
#: A triangle that reaches this many specimen sizes away has a damaged vertex, or is a fragment.
FAR = 12
SAMPLES_A_VOXEL_FACE, MOST_SAMPLES, TRIANGLES_AT_ONCE = 4, 20_000_000, 250_000
#: Multiples of these fill the unit square evenly.
_PLASTIC = np.array([0.7548776662466927, 0.5698402909980532])


class Surface:
    """The triangles of a mesh without its loose fragments. Their facing plays no part."""

    def __init__(self, mesh: Mesh) -> None:
        self._vertices, faces = mesh.vertices, np.sort(mesh.faces, axis=1)
        some = self._vertices[faces[:: max(len(faces) // 100_000, 1)].ravel()]
        middle = np.median(some, axis=0)
        size = 2 * np.quantile(np.linalg.norm(some - middle, axis=1), 0.75)
        is_near = np.linalg.norm(self._vertices - middle, axis=1) <= FAR * size
        self._faces = faces[is_near[faces].all(axis=1)]
        self._measure()
        self._keep(self._areas > 0)
        if len(self._faces):
            self._keep(self._in_large_piece(size / CELLS_ACROSS))

    def __len__(self) -> int:
        return len(self._faces)

    @cached_property
    def diameter(self) -> float:
        """Twice the greatest distance from the centre of the area, the same in any pose."""
        centre = self._areas @ self._centres / self._areas.sum()
        return 2 * float((np.linalg.norm(self._centres - centre, axis=1) + self._reach).max())

    def as_scan(self) -> StoredScan:
        """Each voxel holds the area within it, slightly blurred, in voxel faces."""
        # A ladder of sizes and a grid through the origin, so that a hole moves no voxel.
        spacing = 2 ** (np.round(8 * np.log2(self.diameter / VOXELS_ACROSS)) / 8)
        is_used = np.zeros(len(self._vertices), bool)
        is_used[self._faces] = True
        used = self._vertices[is_used] / spacing
        first = np.floor(used.min(axis=0)) - MARGIN
        shape = tuple((np.ceil(used.max(axis=0)) + MARGIN + 1 - first).astype(int).tolist())

        def slices() -> Iterator[np.ndarray]:
            return iter(self._voxels(first, spacing, shape).T)

        return StoredScan(shape, compose(np.eye(3) * spacing, first * spacing), slices)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The exact nearest point on the surface to each of (K, 3) `points`. NaN stays NaN."""
        closest_point = import_trimesh("This").triangles.closest_point
        origin = self._centres[0]
        centres = (self._centres - origin).astype(np.float32)
        squares, reach = np.square(centres).sum(axis=1), self._reach.astype(np.float32)
        nearest = np.array(points, float)
        for row in np.flatnonzero(np.isfinite(nearest).all(axis=1)):
            point = (nearest[row] - origin).astype(np.float32)
            distances = np.sqrt(np.abs(squares - centres @ (2 * point) + point @ point))
            # A triangle's centre is on the surface, so no triangle beyond the nearest one can win.
            near = distances - reach <= distances.min() + 2e-3 * self.diameter
            triangles = (self._vertices[self._faces[near]] - nearest[row]) / self.diameter
            # trimesh's tolerances are absolute, so it is given a large copy.
            steps = closest_point(triangles * 1e3, np.zeros((len(triangles), 3))) / 1e3
            nearest[row] += steps[np.nanargmin(np.square(steps).sum(axis=1))] * self.diameter
        return nearest

    def _batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(self._faces), TRIANGLES_AT_ONCE):
            rows = slice(start, start + TRIANGLES_AT_ONCE)
            yield rows, self._vertices[self._faces[rows]]

    def _measure(self) -> None:
        count = len(self._faces)
        self._centres, self._areas, self._reach = np.empty((count, 3)), *np.empty((2, count))
        for rows, corners in self._batches():
            self._centres[rows] = centres = corners.sum(axis=1) / 3
            arms = corners - centres[:, None]
            self._reach[rows] = np.sqrt(np.einsum("fcd,fcd->fc", arms, arms).max(axis=1))
            self._areas[rows] = 1.5 * np.linalg.norm(np.cross(arms[:, 0], arms[:, 1]), axis=1)

    def _keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self._faces, self._centres = self._faces[kept], self._centres[kept]
            self._areas, self._reach = self._areas[kept], self._reach[kept]

    def _samples(self, spacing: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields points that cover the surface more finely than `spacing`, and the area of each."""
        wanted = np.maximum(
            SAMPLES_A_VOXEL_FACE * self._areas / spacing**2, 3 * self._reach / spacing
        )
        counts = np.ceil(wanted * min(MOST_SAMPLES / wanted.sum(), 1)).astype(int)
        for rows, corners in self._batches():
            own = counts[rows]
            owners = np.repeat(np.arange(len(own)), own)
            numbers = np.arange(len(owners)) - (np.cumsum(own) - own)[owners]
            shares = (1 / 3 + numbers[:, None] * _PLASTIC) % 1
            shares = np.where(shares.sum(axis=1, keepdims=True) > 1, 1 - shares, shares)
            points = corners[owners, 0]
            for side in (1, 2):
                points += shares[:, side - 1, None] * (corners[:, side] - corners[:, 0])[owners]
            yield points, (self._areas[rows] / own)[owners]

    def _in_large_piece(self, cell: float) -> np.ndarray:
        origin = self._centres.min(axis=0) - self._reach.max() - 2 * cell
        strides = (4 * FAR * CELLS_ACROSS + 8) ** np.arange(3)

        def cells_of(points: np.ndarray) -> np.ndarray:
            return ((points - origin) / cell).astype(np.int64) @ strides

        own = cells_of(self._centres)
        wide = self._samples(cell) if self._reach.max() > cell / 2 else []
        cells = np.unique(np.concatenate([own, *(cells_of(points) for points, _ in wide)]))
        around = cells[:, None] + np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ strides
        neighbours = np.searchsorted(cells, around).clip(0, len(cells) - 1)
        pieces = np.arange(len(cells))
        neighbours = np.where(cells[neighbours] == around, neighbours, pieces[:, None])
        while ((lowest := pieces[neighbours].min(axis=1)) != pieces).any():
            pieces = lowest[lowest]
        piece = pieces[np.searchsorted(cells, own)]
        areas = np.bincount(piece, self._areas)
        return areas[piece] >= FRAGMENT_SHARE * areas.max()

    def _voxels(self, first: np.ndarray, spacing: float, shape: tuple[int, ...]) -> np.ndarray:
        voxels = np.zeros(np.prod(shape), np.float32)
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        for points, areas in self._samples(spacing):
            fractions, cells = np.modf(points / spacing - first)
            flat, fractions = cells.astype(np.int64) @ strides, fractions.T.astype(np.float32)
            sides, weights = (1 - fractions, fractions), (areas / spacing**2).astype(np.float32)
            for i, j, k in itertools.product((0, 1), repeat=3):
                shares = weights * sides[i][0] * sides[j][1] * sides[k][2]
                np.add.at(voxels, flat + strides @ (i, j, k), shares)
        # The margin is empty, so a step along the flat array never wraps onto the surface.
        for stride in strides:
            voxels[stride:-stride] += (voxels[: -2 * stride] + voxels[2 * stride :]) / 6
        return voxels.reshape(shape) * np.float32(0.75**3)
