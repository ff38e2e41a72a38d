"""Random training crops of one labelled photograph, for `ImageLandmarker`'s two networks."""

import math

from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.affines import centre_of
from keras_landmarks._geometry.anatomy import SEARCHED_SIZE_STEP, SEARCHED_TURNS, ImageAnatomy
from keras_landmarks._geometry.tensor_affines import (
    apply_matrix,
    centred_grid,
    compose,
    floats,
    identity,
    invert,
    length,
    multiply,
    transform,
)
from keras_landmarks._ops.alignment import plane_rotation
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.crop_votes import ABSENT, Crops, swapped_points
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.photographs import Photograph
from keras_landmarks._ops.resampling import sample

# The share of coarse crops that are as far off as those of the first search. The rest are aligned.
SEARCH_SHARE = 0.5
# The share of crops that show only random blotches.
CLUTTER_CHANCE = 0.04
# The share of crops in which a flat colour surrounds the photograph, as after turning it.
BORDER_CHANCE = 0.5


def working_photographs(
    image: Tensor, points: Tensor, anatomy: ImageAnatomy
) -> tuple[Photograph, Photograph]:
    """The copies from which the coarse and the fine crops are cut."""
    original = Photograph(image, floats(1))
    spacing = length(true_alignment(points, _frame(original), anatomy)[0, :2])
    fine = original.at_spacing(spacing * anatomy.fine_spacing)
    return fine.at_spacing(spacing), fine


def true_alignment(points: Tensor, frame: Tensor, anatomy: ImageAnatomy) -> Tensor:
    """The affine that lays the mean shape on the labels. `frame` is (height, width)."""
    labelled = ops.all(ops.isfinite(points), -1, keepdims=True)
    weights = ops.cast(labelled, "float32") + 1e-9
    weights /= ops.sum(weights)
    points, shape = ops.where(labelled, points, 0.0), floats(anatomy.shape)
    centre, shape_centre = ops.sum(weights * points, 0), ops.sum(weights * shape, 0)
    arms = shape - shape_centre
    # The usual size and pose decide where the labels cannot, as when there is only one.
    usual = identity(2) * ops.sqrt(frame[0] * frame[1]) / anatomy.frame_sizes[0]
    stiffness = 1e6 if anatomy.pose == "any" else 1e-2
    covariance = multiply(ops.transpose(weights * (points - centre)), arms) + usual * stiffness / 2
    size = ops.sum(weights * ops.square(arms)) + stiffness

    def similarity(side: Tensor) -> Tensor:
        turned = multiply(covariance, side)
        cosine, sine = turned[0, :1] + turned[1, 1:], turned[1, :1] - turned[0, 1:]
        return multiply(plane_rotation(cosine, sine)[0], side) / size

    matrix = similarity(identity(2))
    if anatomy.pose == "aligned":
        mirrored = similarity(floats(anatomy.reflection))
        fits_better = ops.sum(ops.square(mirrored)) > 1.001 * ops.sum(ops.square(matrix))
        matrix = ops.where(fits_better, mirrored, matrix)
    return compose(matrix, centre - ops.sum(matrix * shape_centre, -1))


def coarse_crops(
    photograph: Photograph,
    points: Tensor,
    count: int,
    anatomy: ImageAnatomy,
    augmentation: SearchAugmentation,
    draws: Draws,
) -> Crops:
    """{"coarse_crops" (N, S, S, 3), "coarse_points" (N, K, 2)}: whole specimens."""
    size, each = anatomy.coarse_size, [count, 1, 1]
    alignment = true_alignment(points, _frame(photograph), anatomy)
    searched = draws.chance(each, SEARCH_SHARE)
    wide = draws.rotation(count, 220 / SEARCHED_TURNS, 2)
    wide *= draws.factor(each, SEARCHED_SIZE_STEP**0.5 - 1)
    wrong, wrong_pose = _decoys(count, augmentation.coarse_decoys, anatomy, draws)
    pose = ops.where(searched > 0, wide, draws.rotation(count, augmentation.rotation, 2))
    pose = multiply(_any_pose(count, anatomy, draws), ops.where(wrong > 0, wrong_pose, pose))
    mirrored = draws.chance(each, 0.5 if anatomy.mirror else 0.0)
    pose = multiply(ops.where(mirrored > 0, floats(anatomy.reflection), identity(2)), pose)
    steps = multiply(multiply(alignment[:2, :2], pose), augmentation.distortions(count, 2, draws))

    shifts = draws.normal([count, 1, 2]) * size * (0.03 + 0.12 * searched)
    grids = centred_grid(steps, alignment[:2, 2] + apply_matrix(steps, shifts)[:, 0], [size] * 2)
    labels = ops.where(mirrored > 0, swapped_points(points, anatomy.partners), points)
    crops, is_clutter = _varied_crops(photograph, grids, size, augmentation, draws)
    labels = ops.where(wrong + is_clutter > 0, ABSENT, transform(invert(grids), labels))
    return {"coarse_crops": crops, "coarse_points": labels}


def fine_crops(
    photograph: Photograph,
    points: Tensor,
    count: int,
    anatomy: ImageAnatomy,
    augmentation: SearchAugmentation,
    draws: Draws,
) -> Crops:
    """{"fine_crops", "fine_landmarks" (N,), "fine_points" (N, 1, 2)}: one landmark in each crop."""
    size = anatomy.fine_size
    alignment = true_alignment(points, _frame(photograph), anatomy)
    landmarks = draws.labelled_point(count, points)
    targets = primitives.gather(points, landmarks)
    partners = primitives.gather(anatomy.partners, landmarks)
    mirrored = draws.chance([count], 0.5) * ops.cast(partners >= 0, "float32")
    side = ops.where(ops.reshape(mirrored, [-1, 1, 1]) > 0, floats(anatomy.reflection), identity(2))
    pose = multiply(
        _any_pose(count, anatomy, draws), draws.rotation(count, augmentation.rotation, 2)
    )
    change = multiply(multiply(side, pose), augmentation.distortions(count, 2, draws))
    steps = anatomy.fine_spacing * multiply(alignment[:2, :2], change)

    # Most crops are off centre by the coarse stage's usual error, and some by more.
    jitter = draws.normal([count, 1, 2]) * size * (0.06 + 0.08 * draws.chance([count, 1, 1], 0.3))
    missed = draws.chance([count, 1], augmentation.fine_decoys)
    jitter += ops.expand_dims(missed * draws.direction(count, 2) * size, 1)
    # A specimen without labels has no target, and its crops teach nothing.
    centres = ops.where(ops.isfinite(targets), targets, 0.0) + apply_matrix(steps, jitter)[:, 0]
    grids = centred_grid(steps, centres, [size] * 2)
    crops, is_clutter = _varied_crops(photograph, grids, size, augmentation, draws)
    labels = transform(invert(grids), ops.expand_dims(targets, 1))
    return {
        "fine_crops": crops,
        "fine_landmarks": ops.where(mirrored > 0, partners, landmarks),
        "fine_points": ops.where(is_clutter > 0, ABSENT, labels),
    }


def _frame(photograph: Photograph) -> Tensor:
    return scans.shape_vector(photograph.values)[:2] * photograph.block


def _any_pose(count: int, anatomy: ImageAnatomy, draws: Draws) -> Tensor:
    """Random draws of the turns and sides that the labels do not settle."""
    mirrored = draws.chance([count, 1, 1], 0.0 if anatomy.pose == "aligned" else 0.5)
    side = ops.where(mirrored > 0, floats(anatomy.reflection), identity(2))
    return multiply(side, draws.rotation(count, 180.0 if anatomy.pose == "any" else 0.0, 2))


def _decoys(count: int, share: float, anatomy: ImageAnatomy, draws: Draws) -> tuple[Tensor, Tensor]:
    """Which crops (N, 1, 1) show a wrong pose, as most in the search do, and those poses."""
    chosen = draws.chance([count, 1, 1], 0.0 if anatomy.pose == "any" else share)
    mirrored = draws.chance([count], 0.6 if anatomy.is_handed else 0.0)
    # The mirror images that look most like the specimen lie along its own axis.
    along_axis = draws.chance([count], 0.5) * math.pi + draws.normal([count]) * 0.5
    angle = ops.where(mirrored > 0, along_axis, math.pi + draws.uniform([count], -1.7, 1.7))
    side = ops.where(ops.reshape(mirrored, [-1, 1, 1]) > 0, floats(anatomy.reflection), identity(2))
    return chosen, multiply(side, plane_rotation(ops.cos(angle), ops.sin(angle)))


def _varied_crops(
    photograph: Photograph, grids: Tensor, size: int, varied: SearchAugmentation, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Crops in another light. A few are replaced by clutter, and a mask (N, 1, 1) tells which."""
    count = grids.shape[0]
    each, channels = [count, 1, 1, 1], [count, 1, 1, 3]
    crops = photograph.crops(grids, [size] * 2)
    is_clutter = draws.chance(each, CLUTTER_CHANCE)
    blotches = _blotches(count, size, draws)
    shading = varied.intensity * 0.15 * draws.uniform(each)
    crops = ops.where(is_clutter > 0, ops.tanh(blotches * 8 ** draws.uniform(each, -1, 1)), crops)

    grey = ops.mean(crops, 3, keepdims=True)
    crops = grey + (crops - grey) * draws.factor(each, 2 * varied.intensity)
    mean = ops.mean(grey, (1, 2), keepdims=True)
    crops = mean + (crops - mean) * draws.factor(each, varied.intensity)
    gains = draws.factor(each, varied.intensity) * draws.factor(channels, varied.intensity / 4)
    crops = (crops + 1) * gains * (1 + shading * blotches) - 1
    crops += varied.noise * draws.uniform(each) ** 2 * draws.normal([count, size, size, 1])

    inside = _inside(grids, size, _frame(photograph))
    border = ops.clip(1.5 * draws.normal(each) + 0.2 * draws.normal(channels), -1, 1)
    crops += draws.chance(each, BORDER_CHANCE) * (1 - inside) * (border - crops)
    return ops.clip(crops, -1, 1), ops.reshape(is_clutter, [-1, 1, 1])


def _blotches(count: int, size: int, draws: Draws) -> Tensor:
    """Smooth noise (N, S, S, 1), with from two to sixteen blotches across."""
    steps = draws.rotation(count, 180.0, 2) * (2 * 8 ** draws.uniform([count, 1, 1]) / size)
    grids = centred_grid(steps, draws.uniform([count, 2], 12, 36), [size] * 2)
    return sample(draws.normal([48, 48, 1]), grids, [size] * 2)


def _inside(grids: Tensor, size: int, frame: Tensor) -> Tensor:
    """(N, S, S, 1): 1 where a crop's pixel lies in the photograph."""
    line, inside = ops.arange(size, dtype="float32"), 1.0
    for axis in range(2):
        down = grids[:, axis, 0:1] * line + grids[:, axis, 2:] - centre_of(frame[axis])
        position = ops.expand_dims(down, 2) + ops.expand_dims(grids[:, axis, 1:2] * line, 1)
        inside = inside * ops.cast(ops.abs(position) < frame[axis] / 2, "float32")
    return ops.expand_dims(inside, 3)
