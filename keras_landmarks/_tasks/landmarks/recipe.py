"""The recipe of the landmarks task. A value that is left out comes from the data."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.inputs.scans import CoordinateSystem, ScanData
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, Recipe, Settings, TrainingSettings, flag

KEYS_ONLY_FOR = {
    "scans": ("spacing_mm", "radius_mm", "background_quantile", "thick_slices"),
    "photographs": ("across", "radius"),
}


class LandmarksData(ScanData):
    points: Path | None = flag(
        "Landmarks: the folder of the points files, if they do not lie beside the specimens.",
        *LABEL_COMMANDS,
    )
    coordinate_system: CoordinateSystem = flag(
        "Scans: LPS or RAS, for points files that do not say.", *LABEL_COMMANDS
    )
    exif: Literal["upright", "stored"] | None = flag(
        "Photographs: whether TPS points refer to the picture as its EXIF tag turns it (upright) "
        "or as it is stored (stored).",
        *LABEL_COMMANDS,
        "predict",
    )


class Stage(Settings):
    """One of the two networks."""

    spacing_mm: PositiveFloat | None = None
    radius_mm: PositiveFloat | None = None
    #: For photographs: the specimen's size and the votes' reach, in this network's pixels.
    across: int | None = Field(default=None, ge=16, le=4096)
    radius: PositiveFloat | None = None
    crop_size: int | None = Field(default=None, ge=8, le=256)
    widths: list[PositiveInt] | None = Field(default=None, min_length=2)
    blocks: list[NonNegativeInt] | None = None


class Specimen(Settings):
    pose: Literal["aligned", "axis", "any", "as_scanned"] | None = None
    #: Pairs of names that a mirror swaps; a midline landmark is its own partner.
    mirror: list[tuple[str, str]] | None = None
    background_quantile: float | None = Field(default=None, ge=0, lt=1)


class AugmentationSettings(Settings):
    rotation: float | None = Field(default=None, ge=0, le=180)
    scale: float = Field(default=0.1, ge=0)
    shear: float | None = Field(default=None, ge=0, le=0.2)
    intensity: float = Field(default=0.4, ge=0)
    noise: float = Field(default=0.1, ge=0)
    thick_slices: float | None = Field(default=None, ge=0, le=1)
    coarse_decoys: float | None = Field(default=None, ge=0, lt=1)
    fine_decoys: float | None = Field(default=None, ge=0, lt=1)


class LandmarksTraining(TrainingSettings):
    steps: PositiveInt = 8000
    #: The number of fine crops per step. For scans, half the landmarks, clipped to 4 to 12.
    batch_size: PositiveInt | None = None  # type: ignore[assignment]
    #: At least 2: a batch of one crop that misses the specimen would outweigh all other batches,
    #: and the network would learn to cast no votes.
    coarse_batch_size: int | None = Field(default=None, ge=2)


class LandmarksRecipe(Recipe):
    data: LandmarksData
    training: LandmarksTraining = LandmarksTraining()
    specimen: Specimen = Specimen()
    coarse: Stage = Stage()
    fine: Stage = Stage()
    augmentation: AugmentationSettings = AugmentationSettings()

    def refuse_keys_of(self, other_kind: str) -> None:
        for name, table in self:
            for key in KEYS_ONLY_FOR[other_kind]:
                if getattr(table, key, None) is not None:
                    raise InputError(f"{name}.{key} is only for {other_kind}. Leave it out.")


def rounded(value: Any) -> float:
    """A derived value, as it is written into a recipe."""
    return float(f"{value:.3g}")
