"""A kind of input from outside the package: a scan as a NumPy archive."""

import numpy as np

from keras_landmarks._tasks.inputs.scans import ScanKind
from keras_landmarks.io.spatial_types import StoredScan


class ArchivedScans(ScanKind):
    suffixes = (".voxels",)

    def open(self, source, data):
        with np.load(source) as archive:
            array, affine = archive["array"], archive["affine"]
        return StoredScan(array.shape, affine, lambda: iter(array.T))


def write_archived(path, scan):
    with path.open("wb") as file:
        np.savez(file, array=scan.array, affine=scan.affine)
