"""The tables of a pixels recipe."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from keras_landmarks._tasks.inputs.images import ImageData
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, Recipe, Settings, TrainingSettings, flag

MaskKind = Literal["classes", "instances", "scribbles"]
Factor = Annotated[float, Field(ge=1, le=16)]


class PixelData(ImageData):
    applying = (*ImageData.applying, "channels")

    masks: MaskKind | None = flag(
        "Pixels: whether masks hold 'classes', 'instances' or 'scribbles'.", *LABEL_COMMANDS
    )
    unlabelled: int | Literal["none"] | None = flag(
        "Pixels: the mask value that is in no class, such as 255, or 'none'.", *LABEL_COMMANDS
    )
    background: int | None = flag(
        "Pixels: the mask value of the background, if it is not the lowest.", *LABEL_COMMANDS
    )
    channels: list[PositiveInt] | None = flag(
        "Pixels: the channels to give the model, counted from 1, such as 2 or 1,3.",
        *("predict", "evaluate", "export"),
        min_length=1,
    )

    @field_validator("unlabelled", "background", mode="before")
    @classmethod
    def _colour(cls, given: Any) -> Any:
        is_colour = isinstance(given, str) and given.lower().startswith(("0x", "#"))
        return int(given.removeprefix("#"), 16) if is_colour else given

    @field_validator("channels", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return str(given).split(",") if isinstance(given, str | int) else given


class PixelNetwork(Settings):
    patch_size: int = 31
    width: int = Field(default=32, ge=4, le=512)
    #: The raw values of black and white. By default 0 and 255 for 8-bit images, else measured.
    intensity_range: tuple[float, float] | None = None
    #: The same for each stain. By default measured on deep images, unless `intensity_range` is set.
    channel_ranges: list[tuple[float, float]] | None = None

    @field_validator("patch_size")
    @classmethod
    def _fits_the_network(cls, size: int) -> int:
        if size not in range(23, 128, 8):
            raise ValueError("must be one of 23, 31, 39, ... 127")
        return size

    @field_validator("intensity_range", "channel_ranges")
    @classmethod
    def _rises(cls, limits: Any) -> Any:
        pairs = [limits] if isinstance(limits, tuple) else limits or []
        if any(low >= high for low, high in pairs):
            raise ValueError("must be [low, high]")
        return limits


class PixelAugmentation(Settings):
    """Mild by default, since brightness, colour or size may be what tells classes apart."""

    flip: bool = True
    zoom: Factor = 1.2
    gain: Factor = 1.25
    gamma: Factor = 1.05
    colour: Factor = 1.05
    grey: float = Field(default=0.0, ge=0, le=1)
    #: The share of crops that show an empty scene. The same share get a bar, and faulty pixels.
    empty: float = Field(default=0.1, ge=0, le=1 / 3)


class PixelTraining(TrainingSettings):
    steps: PositiveInt = 3000
    batch_size: PositiveInt = 16


class PixelRecipe(Recipe):
    task: str = "pixels"
    data: PixelData
    model: PixelNetwork = PixelNetwork()
    augmentation: PixelAugmentation = PixelAugmentation()
    training: PixelTraining = PixelTraining()
