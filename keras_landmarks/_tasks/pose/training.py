"""Builds a `PoseDetector` and its training batches from a recipe."""

from dataclasses import asdict, replace
from pathlib import Path

import keras
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.pose.confidence import USUAL_HALF_MASS
from keras_landmarks._tasks.pose.derive import derive, longer_sides
from keras_landmarks._tasks.pose.examples import PosedImage
from keras_landmarks._tasks.pose.metadata import PoseMetadata
from keras_landmarks._tasks.pose.recipe import PoseRecipe, PoseTraining
from keras_landmarks._tasks.pose.suppression import usual_suppression
from keras_landmarks._tasks.pose.validation import Validator
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks.data.pose_augmentation import PoseAugmentation
from keras_landmarks.data.pose_crops import pose_crops
from keras_landmarks.io import Skeleton
from keras_landmarks.models._pose_network import light_backbone, stage_strides
from keras_landmarks.models._timm_weights import pinned
from keras_landmarks.models.pose_detector import PoseDetector
from keras_landmarks.models.resnet import resnet

AP_NOISE = 0.2


def plan_training(
    recipe: PoseRecipe, split: Split[PosedImage], start: keras.Model | None
) -> TrainingPlan:
    images = [example.image for example in split.trained]
    skeleton = split.trained[0].labels.skeleton
    recipe = derive(recipe if start is None else _shaped_like(recipe, start), skeleton, images)
    weights = None
    if recipe.model.pretrained and start is None:
        weights, revision = pinned(recipe.model.pretrained, recipe.model.pretrained_revision)
        recipe = recipe.updated(model=recipe.model.updated(pretrained_revision=revision))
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
    learner = _detector(recipe, skeleton, metadata, crop_size, start, weights)
    validator = Validator(learner, image_size, recipe, split, skeleton)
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
    weights: Path | None,
) -> PoseDetector:
    model = recipe.model.model_dump()
    strides = stage_strides(len(model["widths"]))
    if image_size % strides[-1]:
        raise InputError(f"augmentation.crop_size must be a multiple of {strides[-1]}.")
    if start is not None:
        backbone = keras.Model.from_config(start.backbone.get_config())
    elif weights:
        backbone = resnet(weights=weights, stride=strides)
    else:
        backbone = light_backbone(model["widths"], model["blocks"])
    detector = PoseDetector(
        len(skeleton.keypoint_names),
        num_classes=len(skeleton.class_names),
        image_size=image_size,
        sigmas=skeleton.sigmas,
        backbone=backbone,
        metadata=metadata,
        **{key: model[key] for key in ("object_size", "width", "refine", "label_offset")},
        half_mass=USUAL_HALF_MASS if model["vote_confidence"] else None,
        **usual_suppression(recipe.suppression),
    )
    if start is not None:
        # Only the heads can differ, where the numbers of keypoints or classes do.
        for layer, source in zip(detector.network.layers, start.network.layers, strict=True):
            if [w.shape for w in layer.weights] == [w.shape for w in source.weights]:
                layer.set_weights(source.get_weights())
    return detector
