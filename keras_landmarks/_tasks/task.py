"""What a task gives the workflows. Importing a task's module must not load TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from keras_landmarks._tasks.findings import Finding, Section
from keras_landmarks._tasks.recipe import Recipe, TrainingSettings

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

Arrays = dict[str, np.ndarray]
Example = TypeVar("Example")
#: Given the scans or images of a data set, says which of them are to be scored.
Choice = Callable[[Sequence[Path]], list[bool]]


def every_example(sources: Sequence[Path]) -> list[bool]:
    return [True] * len(sources)


class Predictor(Protocol):
    """A model in any runtime: Keras, SavedModel or TFLite."""

    #: The `metadata` property of the Keras model (names, skeleton), and what its layers show:
    #: "image_size" as [height, width] of a lone `Letterbox`, and a lone NMS's "score_threshold".
    metadata: dict[str, Any]
    #: Name -> (shape with None for a free size, dtype).
    inputs: dict[str, tuple[tuple[int | None, ...], np.dtype]]

    @property
    def output_names(self) -> list[str]:
        """A model that returns one tensor calls it "probabilities"."""

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays: ...

    def with_options(self, **changes: Any) -> Predictor | None:
        """The same model with other settings, or None if they are fixed, as in an export."""


@dataclass
class Evaluation:
    """Scores for `metrics.json` and the terminal, and the sections of the report."""

    metrics: dict[str, float]
    sections: list[Section] = field(default_factory=list)
    #: The metrics that head the report, each with its meaning.
    meanings: dict[str, str] = field(default_factory=dict)


@dataclass
class Sample(Generic[Example]):
    """The held-back examples, of which a run with a time limit may score only some."""

    examples: Sequence[Example]
    #: The training loop sets it. None is all.
    limit: int | None = None

    def chosen(self) -> list[Example]:
        """Spread evenly, from the first on."""
        total = len(self.examples)
        count = min(self.limit or total, total)
        return [self.examples[index * total // count] for index in range(count)]


@dataclass
class TrainingPlan:
    """Everything that the training loop needs."""

    #: With every value that came from the data filled in.
    recipe: Recipe
    #: What is trained. The loop compiles it with an optimiser and `loss`.
    model: keras.Model
    #: A new model like it, with any weights, for several devices to train together.
    rebuild: Callable[[], keras.Model]
    #: Endless (inputs, labels), at a `[training]` table's batch sizes, from a batch's number on.
    batches: Callable[[Any, int], tf.data.Dataset]
    #: Scores the present weights on the held-back examples. Called five times a run.
    validate: Callable[[], dict[str, float]]
    #: The key of `validate` that chooses the best weights.
    monitor: str
    higher_is_better: bool
    #: The model to save, from the present weights: calibrated or made dense, where that applies.
    #: The loop adds to its `metadata`.
    deliver: Callable[[], keras.Model]
    #: Scores the saved model on the held-back examples, for `metrics.json` and the report.
    assess: Callable[[Predictor], Evaluation]
    loss: Any = None
    #: The scans or images trained on, and those held back.
    sources: list[list[Path]] = field(default_factory=list)
    #: `validate` and `assess` score its `chosen()` examples, asking anew at each call.
    sample: Sample[Any] = field(default_factory=lambda: Sample([]))

    @property
    def scored_on(self) -> str:
        """With no example to spare, the scores are of those trained on, and must say so."""
        trained, held = self.sources
        return "held-back data" if set(trained).isdisjoint(held) else "its own training data"

    @property
    def split(self) -> list[list[str]]:
        """A resumed run must have the same names."""
        return [[source.name for source in part] for part in self.sources]


class Task(ABC):
    """One kind of problem: recipe -> data, model, scores and writers.

    `data` arguments are instances of the `data` table of `recipe_type`.
    """

    name: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]]
    #: The output that marks a model as this task's.
    output_key: ClassVar[str]
    #: Ends the sentence "Expected ..." when no task recognises a folder.
    expected_data: ClassVar[str]
    #: Whether its models shrink uint8 images themselves. Those of floats have unknown units.
    letterboxes: ClassVar[bool] = False

    @abstractmethod
    def recognises(self, path: Path) -> bool:
        """Whether the data at `path` is laid out for this task, valid or not."""

    @abstractmethod
    def check(self, data: Any) -> list[Finding]:
        """Everything wrong with a data set. `train` runs this first, and stops on any error."""

    @abstractmethod
    def plan(self, recipe: Any, start: keras.Model | None) -> TrainingPlan:
        """Reads the data and builds the model, from the weights of `start` if there is one."""

    @abstractmethod
    def evaluate(
        self, predictor: Predictor, data: Any, choose: Choice = every_example
    ) -> Evaluation: ...

    @abstractmethod
    def find_inputs(self, path: Path) -> list[Path]:
        """The things to predict on in one command-line argument, a file or a folder."""

    def training_images(self, data: Any) -> list[Path]:
        """The 2D images of a data set's training part, on which an export is calibrated."""
        return []

    def stem(self, source: Path) -> str:
        return source.stem

    def files_of(self, source: Path) -> list[Path]:
        """The files whose content makes up one input."""
        return [source]

    @abstractmethod
    def result_names(self, stem: str) -> list[str]:
        """The files that `predict` writes for one input."""

    @abstractmethod
    def predict(self, predictor: Predictor, source: Path, folder: Path, data: Any) -> list[Section]:
        """Writes `result_names` into the empty `folder`, and gives this input's report sections.

        The workflow moves the files into place, and guards what is there already.
        """

    def summarise(self, results: Mapping[Path, list[Path]], folder: Path) -> None:  # noqa: B027
        """Writes files about all inputs (input -> its result files) into the empty `folder`.

        An input that only an earlier call was given has its name, but no folder.
        """

    @abstractmethod
    def probe(self, predictor: Predictor) -> Arrays:
        """A generated input on which to compare an export with Keras."""


def hold_back(
    examples: Sequence[Example], training: TrainingSettings
) -> tuple[list[Example], list[Example]]:
    """Splits into (trained on, held back). With none to spare, both are all of them."""
    count = min(max(round(len(examples) * training.held_back), 1), len(examples) - 1)
    if count == 0 or training.held_back == 0:
        return list(examples), list(examples)
    held = set(np.random.default_rng(training.seed).permutation(len(examples))[:count].tolist())
    return (
        [example for index, example in enumerate(examples) if index not in held],
        [example for index, example in enumerate(examples) if index in held],
    )
