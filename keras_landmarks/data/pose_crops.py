"""Endless batches of small views around labelled objects."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.letterbox import draw_on_canvas, place
from keras_landmarks._progress import track
from keras_landmarks.data._disk_cache import DiskCache, Stored
from keras_landmarks.data._prefetching import cutting_threads, prefetched
from keras_landmarks.data.occlusion import occlude
from keras_landmarks.data.pose_augmentation import Labels, PoseAugmentation, blank_out
from keras_landmarks.io import PoseImage

# The share of crops taken anywhere in an image, so that the background is learnt too.
ANYWHERE = 0.2
# The largest offset of a crop's centre from its object's, as a share of the crop's side.
STRAY = 0.3
EMPTY_SCENES, OCCLUSION = 0.25, 0.4


def pose_crops(
    images: Sequence[PoseImage],
    *,
    image_size: int,
    crop_size: int,
    batch_size: int,
    augmentation: PoseAugmentation | None = None,
    empty_scenes: float = EMPTY_SCENES,
    occlusion: float = OCCLUSION,
    seed: int = 0,
    first_batch: int = 0,
) -> tf.data.Dataset:
    """Batches of (crops, labels) for a `PoseDetector` whose own `image_size` is `crop_size`.

    Most of a frame is usually background, so training on crops is much faster than on whole frames.
    Each image is read when first needed, resized, and cached in the temporary folder.

    Args:
        images: From `io.read_coco` or another reader of poses.
        image_size: Each image's longer side is resized to this first, as the detector will do.
        crop_size: The side of a crop.
        batch_size: The number of crops in a batch.
        augmentation: By default `PoseAugmentation()`.
        empty_scenes: The share of crops that are replaced by a blank or noisy scene, partly
            covered by a bar, or made dim and noisy. They prevent detections in empty frames.
        occlusion: The share of crops in which keypoints are painted over. They teach the
            confidence.
        seed: The same seed gives the same batches.
        first_batch: Skips this many batches without making them, to resume a training.

    Shapes:
        uint8 crops (B, crop_size, crop_size, 3), and labels in their pixels: "boxes" (B, M, 4),
        "keypoints" (B, M, K, 2), "hidden" (B, M, K), and "classes", "crowd" and "areas" (B, M).
        M is the most objects in one crop of the batch, and padding has class -1. "axes" (B, 2, 2)
        is how each crop was turned.

    Example:
        >>> import pathlib, tempfile, PIL.Image
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "a.png")
        ...     PIL.Image.new("RGB", (90, 60)).save(path)
        ...     image = PoseImage(
        ...         1, path, None, boxes=np.array([[9.0, 9, 40, 30]]), keypoints=np.ones((1, 2, 2)),
        ...         classes=np.array([0]), crowd=np.array([False]), areas=np.array([651.0]),
        ...     )
        ...     (batch,) = pose_crops([image], image_size=96, crop_size=32, batch_size=4).take(1)
        >>> batch[0].shape
        TensorShape([4, 32, 32, 3])
    """
    augment = augmentation or PoseAugmentation()
    objects = [
        (index, row)
        for index, image in enumerate(images)
        for row in np.flatnonzero(~image.crowd & np.isfinite(image.keypoints).any(axis=(1, 2)))
    ]

    cache = DiskCache()
    cached: dict[int, tuple[Stored, Labels]] = {}

    def resized(index: int) -> tuple[np.ndarray, Labels]:
        if index in cached:
            stored, labels = cached[index]
            return stored(), labels
        pixels, labels = _resize(images[index], image_size)
        if cache.has_room():
            cached[index] = cache.store(pixels), labels
        return pixels, labels

    # Frames are much quicker to decode in their order than at random.
    for index, image in enumerate(track(images, "Decoding frames")):
        if image.decode and cache.has_room():
            resized(index)

    def crop(rng: np.random.Generator) -> tuple[np.ndarray, Labels]:
        if not objects or rng.random() < ANYWHERE:
            pixels, labels = resized(int(rng.integers(len(images))))
            centre = rng.random(2) * pixels.shape[1::-1]
        else:
            index, row = objects[rng.integers(len(objects))]
            pixels, labels = resized(index)
            centre = labels["boxes"][row].reshape(2, 2).mean(axis=0)
            centre += rng.uniform(-STRAY, STRAY, 2) * crop_size
        view, labels = augment(pixels, labels | {"axes": np.eye(2)}, centre, crop_size, rng)
        axes = labels.pop("axes")
        if occlusion and rng.random() < occlusion:
            view, labels = occlude(view, labels, rng)
        if rng.random() < empty_scenes:
            view, labels = blank_out(view, labels, rng)
        boxes = labels["boxes"]
        in_view = (boxes[:, :2] < crop_size).all(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
        return view, {key: values[in_view] for key, values in labels.items()} | {"axes": axes}

    specs = {
        "axes": tf.TensorSpec((batch_size, 2, 2)),
        "boxes": tf.TensorSpec((batch_size, None, 4)),
        "keypoints": tf.TensorSpec((batch_size, None, *images[0].keypoints.shape[1:])),
        "hidden": tf.TensorSpec((batch_size, None, images[0].keypoints.shape[1]), tf.bool),
        "classes": tf.TensorSpec((batch_size, None), tf.int32),
        "crowd": tf.TensorSpec((batch_size, None), tf.bool),
        "areas": tf.TensorSpec((batch_size, None)),
    }

    def make_batch(batch_seed: int) -> list[np.ndarray]:
        rng = np.random.default_rng(abs(int(batch_seed)))
        views, labels = zip(*(crop(rng) for _ in range(batch_size)), strict=True)
        return [np.stack(views), *(_padded(labels, key, spec) for key, spec in specs.items())]

    def batch(batch_seed: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        dtypes = [tf.uint8, *(spec.dtype for spec in specs.values())]
        views, *values = tf.numpy_function(make_batch, [batch_seed], dtypes, stateful=False)
        labels = {
            key: tf.ensure_shape(value, specs[key].shape)
            for key, value in zip(specs, values, strict=True)
        }
        return tf.ensure_shape(views, (batch_size, crop_size, crop_size, 3)), labels

    seeds = tf.data.Dataset.random(seed).skip(first_batch)
    return prefetched(seeds.map(batch, cutting_threads()), 2)


def _resize(image: PoseImage, size: int) -> tuple[np.ndarray, Labels]:
    """Uses the detector's own resizing, so that training and prediction see the same pixels."""
    pixels = image.read()
    placement = place(pixels.shape[:2], (size, size), multiple=1)
    canvas = draw_on_canvas(pixels[None], placement, fill=0)[0].numpy()
    scale = placement.scale
    return canvas.round().astype(np.uint8), {
        "boxes": image.boxes * np.tile(scale, 2),
        "keypoints": image.keypoints * scale,
        "hidden": np.zeros(image.keypoints.shape[:2], bool),
        "classes": image.classes,
        "crowd": image.crowd,
        "areas": image.areas * scale.prod(),
    }


def _padded(labels: Sequence[Labels], key: str, spec: tf.TensorSpec) -> np.ndarray:
    rows = max(len(one[key]) for one in labels)
    shape = (len(labels), rows, *spec.shape[2:])
    batch = np.full(shape, -1 if key == "classes" else 0, spec.dtype.as_numpy_dtype)
    for padded, one in zip(batch, labels, strict=True):
        padded[: len(one[key])] = one[key]
    return batch
