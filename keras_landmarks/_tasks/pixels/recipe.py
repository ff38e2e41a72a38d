"""The tables of a pixels recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from keras_landmarks._tasks.inputs.images import ImageData
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, Recipe, Settings, TrainingSettings, flag

MaskKind = Literal["classes", "instances", "scribbles"]
Factor = Annotated[float, Field(ge=1, le=16)]
#: Six levels reach a stride of 64.
MOST_LEVELS = 6
#: The keys of `[model]` that belong to one kind of model.
OWN_KEYS = {
    "patches": ("patch_size", "width"),
    "instances": ("object_size", "min_size", "widths", "crop_size", "min_score", "hops"),
}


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
    #: "auto" is "instances" where the masks hold those. If it is left out, the kind is "patches".
    kind: Literal["auto", "patches", "instances"] | None = None
    patch_size: int | None = None
    width: int | None = Field(default=None, ge=4, le=512)
    #: These four are measured on the masks by default.
    object_size: PositiveFloat | None = None
    min_size: PositiveInt | None = None
    widths: list[Annotated[int, Field(ge=4, le=512)]] | None = Field(
        default=None, min_length=1, max_length=MOST_LEVELS
    )
    crop_size: int | None = Field(default=None, ge=16, le=2048)
    #: By default it is chosen on the held-back images.
    min_score: float | None = Field(default=None, gt=0, lt=1)
    hops: int | None = Field(default=None, ge=0, le=64)
    #: The raw values of black and white. By default 0 and 255 for 8-bit images, else measured.
    intensity_range: tuple[float, float] | None = None
    #: The same for each stain. By default measured on deep images, unless `intensity_range` is set.
    channel_ranges: list[tuple[float, float]] | None = None

    @field_validator("patch_size")
    @classmethod
    def _fits_the_network(cls, size: int | None) -> int | None:
        if size not in (None, *range(23, 128, 8)):
            raise ValueError("must be one of 23, 31, 39, ... 127")
        return size

    @field_validator("intensity_range", "channel_ranges")
    @classmethod
    def _rises(cls, limits: Any) -> Any:
        pairs = [limits] if isinstance(limits, tuple) else limits or []
        if any(low >= high for low, high in pairs):
            raise ValueError("must be [low, high]")
        return limits

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        kinds = {self.kind, *self.kinds_of_keys} - {None, "auto"}
        if len(kinds) > 1 or (self.kind is None and "instances" in kinds):
            raise ValueError(
                f'{" and ".join(OWN_KEYS["patches"])} are for kind = "patches"; '
                f'{", ".join(OWN_KEYS["instances"])} need kind = "instances"'
            )
        return self

    @property
    def kinds_of_keys(self) -> list[str]:
        """The kinds of model that have one of their own keys set."""
        given = self.model_dump(exclude_none=True).keys()
        return [kind for kind, keys in OWN_KEYS.items() if given & keys]


class PixelAugmentation(Settings):
    """The defaults that are None here depend on the kind of model."""

    flip: bool = True
    zoom: Factor | None = None
    gain: Factor | None = None
    gamma: Factor = 1.05
    colour: Factor = 1.05
    grey: float = Field(default=0.0, ge=0, le=1)
    #: The share of dark crops that are shown as their negative.
    invert: float = Field(default=0.0, ge=0, le=1)
    #: The strongest noise that is added, as a share of the crop's contrast.
    noise: float | None = Field(default=None, ge=0, le=1)
    #: The share of crops that show an empty scene. The same share get a bar, and faulty pixels.
    empty: float | None = Field(default=None, ge=0, le=1 / 3)


class PixelTraining(TrainingSettings):
    steps: PositiveInt = 3000
    #: Its default depends on the kind of model.
    batch_size: PositiveInt | None = None  # type: ignore[assignment]


class PixelRecipe(Recipe):
    task: str = "pixels"
    data: PixelData
    model: PixelNetwork = PixelNetwork()
    augmentation: PixelAugmentation = PixelAugmentation()
    training: PixelTraining = PixelTraining()
