"""The tables of a pose recipe. A key that is left out is derived from the data."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from keras_landmarks._tasks.inputs.images import APPLYING, ImageData
from keras_landmarks._tasks.recipe import (
    LABEL_COMMANDS,
    NameOrPath,
    Recipe,
    Settings,
    TrainingSettings,
    flag,
)
from keras_landmarks.io.limits import MAX_ANIMALS


class PoseData(ImageData):
    applying = (*ImageData.applying, "draw")
    additions: ClassVar[set[str]] = {"draw"}

    images: Path | None = flag(
        "Poses: the folder of a COCO file's images, if it is in no usual place.",
        *(*LABEL_COMMANDS, "export"),
    )
    split: Literal["train", "val", "test"] | None = flag(
        "Poses: train, val or test. By default val.", "evaluate"
    )
    image_ids: Path | None = flag(
        "Poses: the COCO file whose ids the results take, if not beside the images.", "predict"
    )
    count: int | None = flag(
        "Poses: how many animals there are. 0 allows any number. By default the model's.",
        *("train", "cross-validate", *APPLYING),
        ge=0,
        le=MAX_ANIMALS,
    )
    draw: bool | None = flag("Video: also write it with the skeletons drawn.", "predict")


class KeypointSettings(Settings):
    sigmas: list[PositiveFloat] | None = None
    #: Each keypoint's index in a mirrored image. An empty list switches mirroring off.
    flip: list[NonNegativeInt] | None = None


class ModelSettings(Settings):
    image_size: int | None = Field(default=None, ge=32, le=32768)
    object_size: PositiveFloat | None = None
    #: A timm ResNet's name or folder. It is cut to as many stages as `widths` has.
    pretrained: NameOrPath = None
    #: A run records it, so that its recipe starts from the same weights again.
    pretrained_revision: str | None = None
    widths: list[PositiveInt] | None = Field(default=None, min_length=2, max_length=6)
    blocks: list[NonNegativeInt] | None = None
    width: int = Field(default=64, ge=2)
    refine: bool = True
    vote_confidence: bool = True
    label_offset: bool | None = None


class SuppressionSettings(Settings):
    #: If these three are left out, they are chosen on the held-back images.
    metric: Literal["iou", "oks"] | None = None
    iou_threshold: float | None = Field(default=None, ge=0, le=1)
    score_threshold: float | None = Field(default=None, ge=0, lt=1)
    max_detections: PositiveInt | None = None
    class_agnostic: bool = False


class AugmentationSettings(Settings):
    crop_size: int | None = Field(default=None, ge=16, le=8192)
    rotation: float | None = Field(default=None, ge=0, le=180)
    zoom: float = Field(default=1.25, ge=1)
    colour_strength: float = Field(default=1.0, ge=0)
    empty_scenes: float = Field(default=0.25, ge=0, le=1)
    occlusion: float = Field(default=0.4, ge=0, le=1)


class PoseTraining(TrainingSettings):
    batch_size: PositiveInt = 12


class PoseRecipe(Recipe):
    task: str = "pose"
    data: PoseData
    keypoints: KeypointSettings = KeypointSettings()
    model: ModelSettings = ModelSettings()
    suppression: SuppressionSettings = SuppressionSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    training: PoseTraining = PoseTraining()
