"""Random training crops of one labelled scan, for `ScanLandmarker`'s two networks."""

import tensorflow as tf

from keras_landmarks._geometry.anatomy import MAX_SEARCHED_TILT, Anatomy
from keras_landmarks._geometry.grids import centre_of
from keras_landmarks._geometry.tensor_affines import (
    apply_matrix,
    centred_grid,
    compose,
    invert,
    multiply,
    transform,
)
from keras_landmarks._ops.alignment import fit_pose
from keras_landmarks._ops.augmentation import ScanAugmentation
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scans import Volume, compress

Crops = dict[str, tf.Tensor]

# A label this far away teaches that the landmark is not there.
ABSENT = 1e4
NOISE_CHANCE = 0.02


def coarse_crops(
    volume: Volume,
    points_mm: tf.Tensor,
    count: int,
    anatomy: Anatomy,
    augmentation: ScanAugmentation,
    draws: Draws,
) -> Crops:
    """{"coarse_crops" (N, S, S, S, 1), "coarse_points" (N, K, 3)}: whole specimens, tilted."""
    size, spacing = anatomy.coarse_size, anatomy.coarse_spacing_mm
    pose = _true_pose(points_mm, anatomy)
    tilt = {"aligned": MAX_SEARCHED_TILT, "any": 180.0}.get(anatomy.pose, augmentation.rotation)
    turn = draws.rotation(count, tilt)
    wrong, wrong_turn = _decoys(count, augmentation.coarse_decoys, anatomy, draws)
    turn += wrong * (wrong_turn - turn)
    mirrored = draws.chance([count, 1, 1], 0.5 if anatomy.mirror else 0.0)
    steps = _steps(pose, mirrored, turn, anatomy, augmentation.distortions(count, 3, draws))
    steps *= spacing * draws.factor([count, 1, 1], 0.1)

    # Crops follow the landmarks, in case the specimen is larger than a crop.
    toward = tf.gather(transform(pose, anatomy.shape), _any_labelled(points_mm, count, draws))
    centres = pose[:3, 3] + (toward - pose[:3, 3]) * draws.uniform([count, 1]) ** 2
    centres += draws.normal([count, 3]) * (size * spacing / 12)
    grids = centred_grid(steps, centres, [size] * 3)

    swapped = tf.gather(tf.concat([[[float("nan")] * 3], points_mm], 0), anatomy.partners + 1)
    points = transform(invert(grids), tf.where(mirrored > 0, swapped, points_mm))
    crops = volume.crops(grids, [size] * 3)
    crops *= _field_of_view(draws.uniform([count], -0.1, 1.2) * size, size, draws)
    crops, is_noise = _vary_intensity(crops, augmentation, draws)
    return {"coarse_crops": crops, "coarse_points": tf.where(wrong + is_noise > 0, ABSENT, points)}


def fine_crops(
    volume: Volume,
    points_mm: tf.Tensor,
    count: int,
    anatomy: Anatomy,
    augmentation: ScanAugmentation,
    draws: Draws,
) -> Crops:
    """{"fine_crops", "fine_landmarks" (N,), "fine_points" (N, 1, 3)}: one landmark a crop."""
    size = anatomy.fine_size
    landmarks = _any_labelled(points_mm, count, draws)
    targets = tf.gather(points_mm, landmarks)
    partners = tf.gather(anatomy.partners, landmarks)
    mirrored = draws.chance([count], 0.5) * tf.cast(partners >= 0, tf.float32)
    turn = draws.rotation(count, 180.0 if anatomy.pose == "any" else augmentation.rotation)
    pose = _true_pose(points_mm, anatomy)
    steps = anatomy.fine_spacing_mm * _steps(
        pose,
        tf.reshape(mirrored, [-1, 1, 1]),
        turn,
        anatomy,
        augmentation.distortions(count, 3, draws),
    )

    # Mostly as far off as the coarse stage leaves it, sometimes much further, rarely elsewhere.
    jitter = draws.normal([count, 3]) * size * (0.06 + 0.08 * draws.chance([count, 1], 0.3))
    jitter += draws.chance([count, 1], 0.04) * draws.direction(count) * size
    centres = targets + apply_matrix(steps, tf.expand_dims(jitter, 1))[:, 0]
    grids = centred_grid(steps, centres, [size] * 3)
    points = transform(invert(grids), tf.expand_dims(targets, 1))
    wrong, wrong_turn = _decoys(count, augmentation.fine_decoys, anatomy, draws)
    about_centre = compose(wrong_turn, pose[:3, 3] - tf.linalg.matvec(wrong_turn, pose[:3, 3]))
    grids = tf.where(wrong > 0, multiply(about_centre, grids), grids)

    crops = volume.crops(grids, [size] * 3)
    crops *= _field_of_view(draws.uniform([count], 0.05, 4.0) * size, size, draws)
    crops, is_noise = _vary_intensity(crops, augmentation, draws)
    return {
        "fine_crops": crops,
        "fine_landmarks": tf.where(mirrored > 0, partners, landmarks),
        "fine_points": tf.where(wrong + is_noise > 0, ABSENT, points),
    }


def with_thicker_slices(
    volume: Volume, anatomy: Anatomy, augmentation: ScanAugmentation, draws: Draws
) -> Volume:
    """Sometimes the volume as a coarser scanner would give it, mostly along one axis."""
    thick = tf.one_hot(draws.choice(1, tf.ones(3))[0], 3) * draws.uniform([], 0.3, 1.2)
    spacing = anatomy.fine_spacing_mm * (1 + thick + 0.3 * draws.uniform([]) ** 2)
    chosen = draws.uniform([]) < augmentation.thick_slices
    return tf.cond(chosen, lambda: volume.at_spacing(spacing), lambda: volume)


def _true_pose(points_mm: tf.Tensor, anatomy: Anatomy) -> tf.Tensor:
    labelled = tf.reduce_all(tf.math.is_finite(points_mm), -1, keepdims=True)
    pose = fit_pose(
        anatomy.shape,
        tf.where(labelled, points_mm, 0.0)[tf.newaxis],
        tf.cast(tf.transpose(labelled), tf.float32),
        tf.eye(3, batch_shape=[1]),
        anatomy.fine_spacing_mm**2,
    )[0]
    return pose if anatomy.pose == "aligned" else compose(tf.eye(3), pose[:3, 3])


def _decoys(
    count: int, share: float, anatomy: Anatomy, draws: Draws
) -> tuple[tf.Tensor, tf.Tensor]:
    """Which crops (N, 1, 1) show a wrong pose, as most in the search do, and its turn (N, 3, 3)."""
    chosen = draws.chance([count, 1, 1], share if anatomy.pose == "aligned" else 0.0)
    return chosen, draws.turn(draws.uniform([count], 110, 180))


def _any_labelled(points_mm: tf.Tensor, count: int, draws: Draws) -> tf.Tensor:
    labelled = tf.reduce_all(tf.math.is_finite(points_mm), -1)
    return draws.choice(count, tf.cast(labelled, tf.float32) + 1e-9)


def _steps(
    pose: tf.Tensor, mirrored: tf.Tensor, turn: tf.Tensor, anatomy: Anatomy, distortion: tf.Tensor
) -> tf.Tensor:
    """The axes (N, 3, 3) of crops, in the scan's millimetres."""
    handedness = tf.where(mirrored > 0, anatomy.reflection, tf.eye(3))
    return multiply(multiply(pose[:3, :3], handedness), multiply(turn, distortion))


def _field_of_view(distances: tf.Tensor, size: int, draws: Draws) -> tf.Tensor:
    """Masks (N, S, S, S, 1) that end the scan at a plane so many voxels from a crop's middle."""
    normals = draws.direction(distances.shape[0])
    line = tf.range(size, dtype=tf.float32) - centre_of(size)
    first, second, third = (normals[:, axis : axis + 1] * line for axis in range(3))
    height = first[:, :, None, None] + second[:, None, :, None] + third[:, None, None, :]
    return tf.clip_by_value(distances[:, None, None, None] - height, 0, 1)[..., None]


def _vary_intensity(
    crops: tf.Tensor, augmentation: ScanAugmentation, draws: Draws
) -> tuple[tf.Tensor, tf.Tensor]:
    """Also replaces a few crops by noise, and says which."""
    each = [crops.shape[0], 1, 1, 1, 1]
    is_noise = draws.chance(each, NOISE_CHANCE)
    crops = crops * (1 - is_noise) * draws.factor(each, augmentation.intensity)
    level = (
        augmentation.noise * draws.uniform(each) ** 2 + is_noise * draws.uniform(each, 0, 2) ** 2
    )
    crops += level * draws.normal(crops.shape) + is_noise * draws.uniform(each)
    crops += augmentation.intensity * 0.05 * draws.normal(each)
    crops = compress(crops) * draws.factor(each, augmentation.intensity / 4)
    return crops, tf.reshape(is_noise, [-1, 1, 1])
