"""The recipe of the landmarks task. A value that is left out comes from the data."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from keras_landmarks._tasks.inputs.scans import ScanData
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, Recipe, Settings, TrainingSettings, flag


class LandmarksData(ScanData):
    points: Path | None = flag(
        "Scans: the folder of the points files, if they do not lie beside the scans.",
        *LABEL_COMMANDS,
    )
    coordinate_system: Literal["LPS", "RAS"] | None = flag(
        "Scans: LPS or RAS, for points files that do not say.", *LABEL_COMMANDS
    )

    @field_validator("coordinate_system", mode="before")
    @classmethod
    def _any_letter_case(cls, value: Any) -> Any:
        return value.strip().upper() if isinstance(value, str) else value


class Stage(Settings):
    """One of the two networks."""

    spacing_mm: PositiveFloat | None = None
    radius_mm: PositiveFloat | None = None
    crop_size: int | None = Field(default=None, ge=8, le=128)
    widths: list[PositiveInt] = Field(default=[16, 40, 80], min_length=2)
    blocks: list[NonNegativeInt] = Field(default=[0, 1, 1])


class FineStage(Stage):
    widths: list[PositiveInt] = Field(default=[24, 48, 80], min_length=2)


class Specimen(Settings):
    pose: Literal["aligned", "any", "as_scanned"] | None = None
    #: Pairs of names that a mirror swaps; a midline landmark is its own partner.
    mirror: list[tuple[str, str]] | None = None
    background_quantile: float | None = Field(default=None, ge=0, lt=1)


class AugmentationSettings(Settings):
    rotation: float = Field(default=20.0, ge=0, le=180)
    scale: float = Field(default=0.1, ge=0)
    shear: float | None = Field(default=None, ge=0, le=0.2)
    intensity: float = Field(default=0.4, ge=0)
    noise: float = Field(default=0.1, ge=0)
    thick_slices: float | None = Field(default=None, ge=0, le=1)
    coarse_decoys: float | None = Field(default=None, ge=0, lt=1)
    fine_decoys: float | None = Field(default=None, ge=0, lt=1)


class LandmarksTraining(TrainingSettings):
    steps: PositiveInt = 8000
    #: The number of fine crops per step. By default, half the landmarks, clipped to 4 to 12.
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    #: At least 2: a batch of one crop that misses the specimen would outweigh all other batches,
    #: and the network would learn to cast no votes.
    coarse_batch_size: int = Field(default=2, ge=2)


class LandmarksRecipe(Recipe):
    data: LandmarksData
    training: LandmarksTraining = LandmarksTraining()
    specimen: Specimen = Specimen()
    coarse: Stage = Stage()
    fine: FineStage = FineStage()
    augmentation: AugmentationSettings = AugmentationSettings()
