"""The interface between a task and the workflows. Importing a task must not load TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Split, TaskExample
from keras_landmarks._tasks.findings import Facts, Fault, Finding, Row, Section
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.recipe import DataSettings, Recipe, validated

if TYPE_CHECKING:
    import keras
    import tensorflow as tf
from collections.abc import Iterator
from typing import NamedTuple, SupportsFloat

#: Models, each with the examples that it is scored on.
Trials = Sequence[tuple[Predictor, Sequence[Any]]]
#: For each input: the export's outputs, and Keras's.
Pairs = list[tuple[Arrays, Arrays]]
# A quantised export is broken if it loses more than this share of the results,
# or if the median score changes by more than this.
MOST_LOST, MOST_SCORE_CHANGE = 0.5, 0.1


class Drift(NamedTuple):
    """One measure of how far a quantised export lies from Keras."""

    #: What was measured, with its unit.
    label: str
    value: SupportsFloat
    is_broken: bool | np.bool = False


class Comparison:
    """The base class names no outputs, so every output is compared as a plain tensor."""

    #: The outputs that `drift` judges.
    keys: tuple[str, ...] = ()
    #: The outputs that are in pixels, voxels or millimetres.
    coordinates: tuple[str, ...] = ()
    #: If these outputs are all zero, the model found nothing.
    found_keys: tuple[str, ...] = ()
    #: If these are all zero too, the outputs are only padding, and comparing them proves nothing.
    evidence_keys: tuple[str, ...] = ()

    def applies_to(self, outputs: set[str]) -> bool:
        """Whether a model has all the outputs that `drift` needs."""
        return False

    def drift(self, pairs: Pairs) -> Iterator[Drift]:
        yield from ()


def score_drift(changes: np.ndarray) -> Drift:
    change = np.median(np.abs(changes))
    return Drift("median difference of a score", change, change > MOST_SCORE_CHANGE)


class Results(NamedTuple):
    """What `predict` made from one source."""

    files: list[Path]
    #: The values of the `Facts` that came with them.
    facts: Mapping[str, Any]


@dataclass
class Evaluation:
    """Scores for `metrics.json` and the terminal, and the sections of the report."""

    metrics: dict[str, float]
    sections: list[Section] = field(default_factory=list)
    #: The metrics that head the report, each with its meaning.
    meanings: dict[str, str] = field(default_factory=dict)
    #: CSV files to write beside the report, by name. Each starts with its header.
    tables: dict[str, list[Row]] = field(default_factory=dict)


@dataclass
class TrainingPlan:
    """Everything that the training loop needs from a task."""

    #: The recipe, with every value that comes from the data filled in.
    recipe: Recipe
    #: The model to train. The loop compiles it with an optimiser and `loss`.
    model: keras.Model
    #: Builds another model of that shape, for training on several devices.
    rebuild: Callable[[], keras.Model]
    #: Maps the `[training]` table and the first batch's index to endless (inputs, labels) batches.
    batches: Callable[[Any, int], tf.data.Dataset]
    #: Scores the current weights on the split's `sample`. It is called five times in a run.
    validate: Callable[[], dict[str, float]]
    #: The score that chooses the best weights. `validate` and `Task.evaluate` must both give it.
    monitor: str
    higher_is_better: bool
    #: Returns the model to save, with the current weights. The workflow adds to its `metadata`.
    deliver: Callable[[], keras.Model]
    loss: Any = None
    #: The share by which chance moves the score of one example. A model from before the end of the
    #: decay is kept only if it beats the later ones by more than chance would.
    noise: float = 0.0


class Task(ABC, Generic[TaskExample]):
    """One kind of problem. Each `data` argument is the `[data]` table of its `recipe_type`."""

    name: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    inputs: ClassVar[InputKinds]
    #: A model whose metadata names no task belongs to this task if it has this output.
    output_key: ClassVar[str | None] = None
    #: This ends the sentence "Expected ..." when no task recognises a folder.
    expected_data: ClassVar[str]
    #: Recipe values by "table.key" that hold when `train` is given data, and no recipe.
    settings_for_folders: ClassVar[dict[str, Any]] = {}
    #: The recipe's keys that `train` shows, where it has chosen their values.
    main_settings: ClassVar[tuple[str, ...]] = ()
    most_held_back: ClassVar[int | None] = None
    #: Whether the task's uint8 models shrink their input, so that large images cost little.
    letterboxes: bool = False
    #: Default values for the inputs that a model may have besides its image.
    default_inputs: ClassVar[dict[str, float]] = {}
    comparison: ClassVar[Comparison] = Comparison()

    @property
    def data_type(self) -> Any:
        return self.recipe_type.model_fields["data"].annotation

    def data_settings(self, path: Path, flags: Mapping[str, Any]) -> DataSettings:
        source = f"The options of the {self.name} task"
        return validated(self.data_type, {"path": path, **flags}, source)

    @abstractmethod
    def recognises(self, path: Path) -> bool:
        """Whether the data at `path` is laid out for this task, valid or not."""

    @abstractmethod
    def check(self, data: Any) -> list[Finding]:
        """Lists everything that is wrong with a data set. `train` stops on any error."""

    @abstractmethod
    def training_examples(self, data: Any, start: Any) -> list[TaskExample]:
        """Lists what `train` may use. `start` is the metadata of a model to fine-tune, or {}."""

    @abstractmethod
    def evaluation_examples(self, data: Any, predictor: Predictor) -> list[TaskExample]:
        """Lists what `evaluate` may score, with the labels in the order of the model's outputs."""

    def describe(self, examples: list[TaskExample]) -> str:
        """Ends the sentence "Found ..." about a data set."""
        return f"{len(examples)} examples"

    def training_sources(self, data: Any) -> list[Path]:
        """Lists the training files, for folder layouts in which `find_inputs` would miss them."""
        return []

    @abstractmethod
    def plan(
        self, recipe: Any, split: Split[TaskExample], start: keras.Model | None
    ) -> TrainingPlan:
        """Builds the model and its batches. The weights come from `start`, if there is one."""

    @abstractmethod
    def score(self, trials: Trials, data: Any) -> Evaluation:
        """Scores all the examples together, each as its own model predicts it."""

    def evaluate(self, predictor: Predictor, examples: list[TaskExample], data: Any) -> Evaluation:
        return self.score([(predictor, examples)], data)

    def compare_labels(self, folder: Path, data: Any) -> Evaluation:
        """Scores a second set of labels as if a model had predicted them."""
        raise InputError(f"{folder} is not a model, and the {self.name} task compares no labels.")

    def for_model(self, predictor: Predictor) -> Task:
        """The task with only the inputs that this model takes, and the results that it gives."""
        return self

    def find_inputs(self, path: Path) -> list[Path]:
        """Lists the sources to predict on, in a file or folder that the user named."""
        return self.inputs.find(path)

    @abstractmethod
    def result_names(self, stem: str) -> list[str]:
        """The names of the files that `predict` writes for one source."""

    def results_of(self, source: Path, data: Any) -> list[str]:
        """A task overrides this if the names depend on the kind of source, or on an option."""
        return self.result_names(self.inputs.stem(source))

    @abstractmethod
    def predict(
        self, predictor: Predictor, source: Path, folder: Path, data: Any
    ) -> Sequence[Section | Facts | Fault]:
        """Writes the result files into `folder`, and returns sections for the report."""

    def summarise(self, results: Mapping[Path, Results], folder: Path) -> None:
        """Writes files about all results into the empty `folder`.

        `results` is keyed by source. Those of an earlier `predict` call have only a file name.
        """

    def probe(self, predictor: Predictor) -> Arrays | None:
        """Generates an input that tests an export better than random noise does."""
        return None

    def fitted_sample(self, predictor: Predictor, image: np.ndarray) -> np.ndarray:
        """Brings an image of `export --data` to the size at which the model would be given it."""
        return image
