"""The part of `recipe.toml` that every task shares."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, field_validator

from keras_landmarks._errors import InputError

FORMAT = 1
#: Marks a key that names a model, either by a public name or by a path relative to the recipe.
MAY_BE_PATH = object()
NameOrPath = Annotated[str | None, MAY_BE_PATH]
#: The commands that read labels.
LABEL_COMMANDS = ("check", "train", "evaluate", "cross-validate")


def flag(help_text: str, *commands: str, **limits: Any) -> Any:
    """Declares an optional key of `[data]` that is also a command-line flag of `commands`."""
    return Field(None, description=help_text, json_schema_extra={"commands": [*commands]}, **limits)


class Settings(BaseModel):
    """A table of a recipe. An unknown key is an error, so a typing mistake is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="wrap")
    @classmethod
    def _as_meant(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            value = validate(given)
        except ValueError:
            if not isinstance(given, str):
                raise
            value = validate(given.strip().lower())  # a choice, such as "AdamW"
        if isinstance(given, bool) and not isinstance(value, bool):
            raise ValueError("expected a number, not true or false")
        if type(value) is int and value < 1000 and "." in str(given):  # 5.000 may mean 5000
            raise ValueError("write a whole number without a point")
        return value

    def updated(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def filled(self, **derived: Any) -> Self:
        """Returns a copy in which the keys that the user left out take these values."""
        return self.updated(**{k: v for k, v in derived.items() if getattr(self, k) is None})


class DataSettings(Settings):
    """The location of the data. A task's subclass adds a `flag` for each reading option."""

    #: The keys that only ask for further files, and change no result.
    additions: ClassVar[set[str]] = set()

    path: Path


class TrainingSettings(Settings):
    """A task's subclass may change the defaults."""

    steps: PositiveInt = 5000
    #: A time limit that replaces `steps`. The recipe saved with a run records the resulting steps.
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 4
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: PositiveFloat = 6e-3
    #: The share of the steps after which the learning rate decays linearly to zero.
    decay_after: float = Field(default=0.3, ge=0, lt=1)
    weight_decay: float = Field(default=0.05, ge=0)
    held_back: float = Field(default=0.15, ge=0, lt=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    #: A model to fine-tune: a zoo name, a run folder or a `.keras` file.
    start: NameOrPath = None
    #: `cross-validate` sets these. The run does not see the examples of its `fold`.
    folds: int | None = Field(default=None, ge=2)
    fold: PositiveInt | None = None


class Recipe(Settings):
    """A task's subclass narrows `data` and `training`, and adds tables of its own."""

    format: int = FORMAT
    task: str
    data: DataSettings
    training: TrainingSettings = TrainingSettings()


SomeSettings = TypeVar("SomeSettings", bound=Settings)


def validated(table: type[SomeSettings], content: dict[str, Any], source: str) -> SomeSettings:
    try:
        return table.model_validate(content)
    except pydantic.ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
        raise InputError(f"{source}: {'; '.join(faults)}.") from error
