"""Writing NRRD and MetaImage with SimpleITK, and giving it paths that it can handle."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import voxel_spacing
from keras_landmarks.io.scans.nrrd import open_nrrd
from keras_landmarks.io.spatial_types import Scan


def write_with_itk(path: Path, scan: Scan) -> None:
    """Writes a compressed, and so checksummed, `.nrrd` or `.mha` file into a scratch folder."""
    import SimpleITK as sitk

    is_nrrd = path.name.lower().endswith(".nrrd")
    image = sitk.GetImageFromArray(scan.array.T)
    # NRRD stores the product of spacing and direction, so a spacing of 1 avoids any rounding.
    image.SetSpacing((1, 1, 1) if is_nrrd else voxel_spacing(scan.affine))
    image.SetDirection((scan.affine[:3, :3] / image.GetSpacing()).ravel())
    image.SetOrigin(scan.affine[:3, 3])
    written = path.with_name("scan.nrrd" if is_nrrd else "scan.mha")
    try:
        with name_for_itk(path.parent) as folder:
            sitk.WriteImage(image, Path(folder, written.name), True, compressionLevel=1)
        if is_nrrd:  # ITK reports success if the disk fills up within a NRRD file's last bytes.
            for _ in open_nrrd(written).slices():
                pass
    except (RuntimeError, InputError) as error:
        # ITK drops the system's error code. If the disk is full, writing more raises it again.
        with written.open("ab") as file:
            file.write(bytes(1 << 20))
        raise OSError(f"{path.name} could not be written: {error}") from error
    written.replace(path)


@contextmanager
def name_for_itk(path: Path) -> Iterator[str]:
    """SimpleITK aborts the process on a path that is not UTF-8, so it is given a link instead."""
    if not re.search("[\ud800-\udfff]", str(path)):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder) / "link").symlink_to(path.resolve())
        yield str(link)
