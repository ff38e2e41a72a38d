"""Builds a `PoseDetector` and its training batches from a recipe."""

from dataclasses import asdict, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Sample, Split
from keras_landmarks._tasks.pose.derive import derive, longer_sides
from keras_landmarks._tasks.pose.examples import PosedImage
from keras_landmarks._tasks.pose.metadata import PoseMetadata
from keras_landmarks._tasks.pose.numbering import oks_sigmas
from keras_landmarks._tasks.pose.recipe import PoseRecipe, PoseTraining
from keras_landmarks._tasks.pose.scores import detect_and_score
from keras_landmarks._tasks.pose.suppression import choose_suppression, least_iou, usual_suppression
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.pose_augmentation import PoseAugmentation
from keras_landmarks.data.pose_crops import pose_crops
from keras_landmarks.io import Skeleton
from keras_landmarks.models._pose_network import light_backbone, stage_strides
from keras_landmarks.models.pose_detector import PoseDetector
from keras_landmarks.models.resnet import resnet

# Scoring during training uses no more images than this. The final score has no such limit.
MAX_MONITORED = 200
AP_NOISE = 0.2
# The suppression is chosen on this many of them, by this many candidates in each.
MAX_FOR_SUPPRESSION, CANDIDATES = 60, 1000


def plan_training(
    recipe: PoseRecipe, split: Split[PosedImage], start: keras.Model | None
) -> TrainingPlan:
    images = [example.image for example in split.trained]
    skeleton = split.trained[0].labels.skeleton
    recipe = derive(recipe if start is None else _shaped_like(recipe, start), skeleton, images)
    flip = recipe.keypoints.flip or None
    skeleton = replace(skeleton, flip=flip, sigmas=recipe.keypoints.sigmas)
    views = recipe.augmentation.model_dump()
    crop_size, image_size = views.pop("crop_size"), recipe.model.model_dump()["image_size"]
    shares = {key: views.pop(key) for key in ("empty_scenes", "occlusion")}
    augmentation = PoseAugmentation(flip=flip, **views)

    def batches(training: PoseTraining, first: int) -> tf.data.Dataset:
        return pose_crops(
            images,
            image_size=image_size,
            crop_size=crop_size,
            batch_size=training.batch_size,
            augmentation=augmentation,
            seed=training.seed,
            first_batch=first,
            **shares,
        )

    # Crops are already at the working scale. A letterbox of the crop's size does not resize them.
    scales = image_size / longer_sides(images)
    metadata: PoseMetadata = {
        "skeleton": asdict(skeleton),
        "training_scales": [float(scales.min()), float(scales.max())],
        "object_size": recipe.model.object_size,
    }
    if recipe.data.count:
        metadata["count"] = recipe.data.count
    learner = _detector(recipe, skeleton, metadata, crop_size, start)
    validator = _Validator(learner, image_size, recipe, split, skeleton)
    return TrainingPlan(
        recipe=recipe,
        model=learner,
        rebuild=learner.with_options,
        batches=batches,
        validate=validator.validate,
        monitor="ap",
        higher_is_better=True,
        deliver=validator.deliver,
        noise=AP_NOISE,
    )


class _Validator:
    """Scores the weights with the usual suppression, and keeps candidates to choose a better."""

    def __init__(
        self,
        learner: PoseDetector,
        image_size: int,
        recipe: PoseRecipe,
        split: Split[PosedImage],
        skeleton: Skeleton,
    ) -> None:
        self.learner, self.detector = learner, learner.with_options(image_size=image_size)
        self.given, self.split, self.skeleton = recipe.suppression, split, skeleton
        self.true_overlap = least_iou([example.image for example in split.trained])
        self.scored: list[PosedImage] = []
        self.candidates: list[Arrays] = []
        signature = [tf.TensorSpec((None, None, 3), tf.uint8)]
        self.run = tf.function(self._detect, input_signature=signature, autograph=False)

    def _detect(self, pixels: tf.Tensor) -> tuple[dict[str, tf.Tensor], ...]:
        # The graph's optimiser merges the two passes through the network.
        canvas = self.detector.letterbox(pixels[None])
        raw = self.detector.network(canvas["images"])
        best = tf.argsort(-tf.reduce_max(raw["scores"][0], 1))[:CANDIDATES]
        own = {key: tf.gather(raw[key], best, axis=1) for key in ("boxes", "scores", "keypoints")}
        return (
            self.detector(pixels[None]),
            own,
            canvas["scale"],
            canvas["offset"] - raw.get("label_offset", 0.0),
        )

    def _find(self, pixels: np.ndarray, source: Path) -> Arrays:
        found, own, scale, offset = keras.tree.map_structure(
            lambda x: x.numpy()[0], self.run(pixels)
        )
        own["boxes"] = (own["boxes"] - np.tile(offset, 2)) / np.tile(scale, 2)
        own["keypoints"][..., :2] = (own["keypoints"][..., :2] - offset) / scale
        missing = [(0, CANDIDATES - len(own["scores"]))]
        self.candidates.append(
            {k: np.pad(x, missing + [(0, 0)] * (x.ndim - 1)) for k, x in own.items()}
        )
        return found

    def validate(self) -> dict[str, float]:
        self.detector.network.set_weights(self.learner.network.get_weights())
        self.scored = Sample(self.split.sample.chosen(), MAX_MONITORED).chosen()
        self.candidates = []
        finders = [self._find] * len(self.scored)
        return detect_and_score(finders, self.scored, self.skeleton)[1].metrics

    def deliver(self) -> PoseDetector:
        self.detector.network.set_weights(self.learner.network.get_weights())
        rows = Sample(range(len(self.scored)), MAX_FOR_SUPPRESSION).chosen()
        if not rows:
            return self.detector.with_options()
        images, candidates = (
            [self.scored[x].image for x in rows],
            [self.candidates[x] for x in rows],
        )
        sigmas = oks_sigmas(self.skeleton)
        chosen = choose_suppression(self.given, images, candidates, sigmas, self.true_overlap)
        return self.detector.with_options(**chosen)


def _shaped_like(recipe: PoseRecipe, start: keras.Model) -> PoseRecipe:
    """Fine-tuning keeps the architecture of `start`, and the unit of its offsets."""
    if not isinstance(start, PoseDetector):
        raise InputError(f"Poses can only start from a PoseDetector. Received: {start.name!r}")
    config = start.get_config()
    kept = {key: config[key] for key in ("width", "refine", "object_size", "label_offset")}
    kept["widths"] = [stage.shape[-1] for stage in start.backbone.outputs]
    return recipe.updated(model=recipe.model.updated(**kept))


def _detector(
    recipe: PoseRecipe,
    skeleton: Skeleton,
    metadata: PoseMetadata,
    image_size: int,
    start: PoseDetector | None,
) -> PoseDetector:
    model = recipe.model.model_dump()
    strides = stage_strides(len(model["widths"]))
    if image_size % strides[-1]:
        raise InputError(f"augmentation.crop_size must be a multiple of {strides[-1]}.")
    if start is not None:
        backbone = keras.Model.from_config(start.backbone.get_config())
    elif model["pretrained"]:
        backbone = resnet(weights=model["pretrained"], stride=strides)
    else:
        backbone = light_backbone(model["widths"], model["blocks"])
    detector = PoseDetector(
        len(skeleton.keypoint_names),
        num_classes=len(skeleton.class_names),
        image_size=image_size,
        sigmas=skeleton.sigmas,
        backbone=backbone,
        metadata=metadata,
        **{
            key: model[key]
            for key in ("object_size", "width", "refine", "vote_confidence", "label_offset")
        },
        **usual_suppression(recipe.suppression),
    )
    if start is not None:
        # Only the heads can differ, where the numbers of keypoints or classes do.
        for layer, source in zip(detector.network.layers, start.network.layers, strict=True):
            if [w.shape for w in layer.weights] == [w.shape for w in source.weights]:
                layer.set_weights(source.get_weights())
    return detector
