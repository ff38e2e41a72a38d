"""Random training crops of one labelled scan, for `ScanLandmarker`'s two networks."""

from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.affines import centre_of
from keras_landmarks._geometry.anatomy import MAX_SEARCHED_TILT, Anatomy
from keras_landmarks._geometry.tensor_affines import (
    apply_matrix,
    centred_grid,
    compose,
    floats,
    identity,
    invert,
    multiply,
    transform,
)
from keras_landmarks._ops.alignment import fit_alignment
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.crop_votes import ABSENT, Crops, swapped_points
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scans import Volume, compress

# The share of crops that are replaced by pure noise.
NOISE_CHANCE = 0.02


def coarse_crops(
    volume: Volume,
    points_mm: Tensor,
    count: int,
    anatomy: Anatomy,
    augmentation: SearchAugmentation,
    draws: Draws,
) -> Crops:
    """{"coarse_crops" (N, S, S, S, 1), "coarse_points" (N, K, 3)}: whole specimens, tilted."""
    size, spacing = anatomy.coarse_size, anatomy.coarse_spacing_mm
    alignment = _true_alignment(points_mm, anatomy)
    tilt = {"aligned": MAX_SEARCHED_TILT, "any": 180.0}.get(anatomy.pose, augmentation.rotation)
    rotation = draws.rotation(count, tilt)
    wrong, wrong_rotation = _decoys(count, augmentation.coarse_decoys, anatomy, draws)
    rotation += wrong * (wrong_rotation - rotation)
    mirrored = draws.chance([count, 1, 1], 0.5 if anatomy.mirror else 0.0)
    change = multiply(rotation, augmentation.distortions(count, 3, draws))
    steps = _crop_axes(alignment, mirrored, change, anatomy)
    steps *= spacing * draws.factor([count, 1, 1], 0.1)

    # Crops are shifted towards a random landmark, in case the specimen is larger than a crop.
    middle, expected = alignment[:3, 3], transform(alignment, floats(anatomy.shape))
    toward = primitives.gather(expected, draws.labelled_point(count, points_mm))
    centres = middle + (toward - middle) * draws.uniform([count, 1]) ** 2
    centres += draws.normal([count, 3]) * (size * spacing / 12)
    grids = centred_grid(steps, centres, [size] * 3)

    swapped = swapped_points(points_mm, anatomy.partners)
    points = transform(invert(grids), ops.where(mirrored > 0, swapped, points_mm))
    crops = volume.crops(grids, [size] * 3)
    crops *= _field_of_view(draws.uniform([count], -0.1, 1.2) * size, size, draws)
    crops, is_noise = _vary_intensity(crops, augmentation, draws)
    return {"coarse_crops": crops, "coarse_points": ops.where(wrong + is_noise > 0, ABSENT, points)}


def fine_crops(
    volume: Volume,
    points_mm: Tensor,
    count: int,
    anatomy: Anatomy,
    augmentation: SearchAugmentation,
    draws: Draws,
) -> Crops:
    """{"fine_crops", "fine_landmarks" (N,), "fine_points" (N, 1, 3)}: one landmark in each crop."""
    size = anatomy.fine_size
    landmarks = draws.labelled_point(count, points_mm)
    targets = primitives.gather(points_mm, landmarks)
    partners = primitives.gather(anatomy.partners, landmarks)
    mirrored = draws.chance([count], 0.5) * ops.cast(partners >= 0, "float32")
    rotation = draws.rotation(count, 180.0 if anatomy.pose == "any" else augmentation.rotation)
    alignment = _true_alignment(points_mm, anatomy)
    change = multiply(rotation, augmentation.distortions(count, 3, draws))
    axes = _crop_axes(alignment, ops.reshape(mirrored, [-1, 1, 1]), change, anatomy)
    steps = anatomy.fine_spacing_mm * axes

    # Most crops are off centre by the coarse stage's usual error, some by more, and a few miss.
    jitter = draws.normal([count, 3]) * size * (0.06 + 0.08 * draws.chance([count, 1], 0.3))
    jitter += draws.chance([count, 1], 0.04) * draws.direction(count) * size
    centres = targets + apply_matrix(steps, ops.expand_dims(jitter, 1))[:, 0]
    grids = centred_grid(steps, centres, [size] * 3)
    points = transform(invert(grids), ops.expand_dims(targets, 1))
    wrong, wrong_rotation = _decoys(count, augmentation.fine_decoys, anatomy, draws)
    middle = alignment[:3, 3]
    about_centre = compose(wrong_rotation, middle - ops.sum(wrong_rotation * middle, -1))
    grids = ops.where(wrong > 0, multiply(about_centre, grids), grids)

    crops = volume.crops(grids, [size] * 3)
    crops *= _field_of_view(draws.uniform([count], 0.05, 4.0) * size, size, draws)
    crops, is_noise = _vary_intensity(crops, augmentation, draws)
    return {
        "fine_crops": crops,
        "fine_landmarks": ops.where(mirrored > 0, partners, landmarks),
        "fine_points": ops.where(wrong + is_noise > 0, ABSENT, points),
    }


def with_thicker_slices(
    volume: Volume, anatomy: Anatomy, augmentation: SearchAugmentation, draws: Draws
) -> Volume:
    """Sometimes resamples the volume as a coarser scanner would give it, mainly along one axis."""
    thick = identity(3)[draws.choice(1, floats([1, 1, 1]))[0]] * draws.uniform([], 0.3, 1.2)
    spacing = anatomy.fine_spacing_mm * (1 + thick + 0.3 * draws.uniform([]) ** 2)
    chosen = draws.uniform([]) < augmentation.thick_slices
    return scans.cond(chosen, lambda: volume.at_spacing(spacing), lambda: volume)


def _true_alignment(points_mm: Tensor, anatomy: Anatomy) -> Tensor:
    labelled = ops.all(ops.isfinite(points_mm), -1, keepdims=True)
    alignment = fit_alignment(
        floats(anatomy.shape),
        ops.where(labelled, points_mm, 0.0)[None],
        ops.cast(ops.transpose(labelled), "float32"),
        identity(3)[None],
        anatomy.fine_spacing_mm**2,
    )[0]
    return alignment if anatomy.pose == "aligned" else compose(identity(3), alignment[:3, 3])


def _decoys(count: int, share: float, anatomy: Anatomy, draws: Draws) -> tuple[Tensor, Tensor]:
    """Which crops (N, 1, 1) are misaligned, as most in the search are, and by which rotations."""
    chosen = draws.chance([count, 1, 1], share if anatomy.pose == "aligned" else 0.0)
    return chosen, draws.rotation_by(draws.uniform([count], 110, 180))


def _crop_axes(alignment: Tensor, mirrored: Tensor, change: Tensor, anatomy: Anatomy) -> Tensor:
    """The axes (N, 3, 3) of crops in the scan's millimetres, after a random linear `change`."""
    handedness = ops.where(mirrored > 0, anatomy.reflection, identity(3))
    return multiply(multiply(alignment[:3, :3], handedness), change)


def _field_of_view(distances: Tensor, size: int, draws: Draws) -> Tensor:
    """Masks (N, S, S, S, 1) that cut the scan off at a plane `distances` voxels from the middle."""
    normals = draws.direction(distances.shape[0])
    line = ops.arange(size, dtype="float32") - centre_of(size)
    first, second, third = (normals[:, axis : axis + 1] * line for axis in range(3))
    height = first[:, :, None, None] + second[:, None, :, None] + third[:, None, None, :]
    return ops.clip(distances[:, None, None, None] - height, 0.0, 1.0)[..., None]


def _vary_intensity(
    crops: Tensor, augmentation: SearchAugmentation, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Also replaces a few crops by noise, and returns a mask (N, 1, 1) of those."""
    each = [crops.shape[0], 1, 1, 1, 1]
    is_noise = draws.chance(each, NOISE_CHANCE)
    crops = crops * (1 - is_noise) * draws.factor(each, augmentation.intensity)
    level = (
        augmentation.noise * draws.uniform(each) ** 2 + is_noise * draws.uniform(each, 0, 2) ** 2
    )
    crops += level * draws.normal(crops.shape) + is_noise * draws.uniform(each)
    crops += augmentation.intensity * 0.05 * draws.normal(each)
    crops = compress(crops) * draws.factor(each, augmentation.intensity / 4)
    return crops, ops.reshape(is_noise, [-1, 1, 1])
