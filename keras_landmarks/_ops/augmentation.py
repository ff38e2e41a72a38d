from dataclasses import dataclass

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.tensor_affines import identity
from keras_landmarks._ops.draws import Draws


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """How training crops of images with landmarks vary. Points always move with the image.

    Args:
        rotation: The largest rotation, in degrees. 180 allows every rotation.
        scale: The largest relative change of size.
        shear: The standard deviation of stretch and shear along each axis.
        intensity: The largest relative change of brightness.
        noise: The largest standard deviation of added noise, for intensities near 1.

    Example:
        >>> upright = Augmentation(rotation=0, noise=0)
        >>> image, points = np.zeros((40, 50, 1)), [[20, 30]]
        >>> crops = landmark_crops([image], [points], crop_size=(16, 16), augmentation=upright)
    """

    rotation: float = 20.0
    scale: float = 0.1
    shear: float = 0.05
    intensity: float = 0.4
    noise: float = 0.1

    def distortions(self, count: int, rank: int, draws: Draws) -> Tensor:
        """(count, rank, rank) matrices of scale and shear."""
        sheared = identity(rank) + self.shear * draws.normal([count, rank, rank])
        return sheared * draws.factor([count, 1, 1], self.scale)


@dataclass(frozen=True, kw_only=True)
class SearchAugmentation(Augmentation):
    """Adds the options for the crops of a model that searches in two stages."""

    #: The share of scans that are given thicker slices.
    thick_slices: float = 0.3
    #: The share of crops that show a misaligned specimen, and whose landmarks count as absent.
    coarse_decoys: float = 0.15
    fine_decoys: float = 0.15
