"""Labelled examples, and their division into those to train on and those to hold back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Example(ABC):
    """One labelled scan or image. A task's subclass adds the labels."""

    source: Path
    #: Whether the data set itself reserves it for validation.
    is_validation: bool = field(default=False, kw_only=True)

    @property
    def id(self) -> str:
        """The name that a checkpoint records. It stays the same when the data is moved."""
        return self.source.name

    @property
    def group(self) -> str:
        """Examples in one group are too alike to be split between training and validation."""
        return str(self.source)

    @property
    def teaches(self) -> set[Hashable]:
        """The things it has labels for, such as landmark names. An empty scene has none."""
        return {"everything"}

    def content(self, of_source: Callable[[], list[str]]) -> list[str]:
        """What its fingerprint is made of. `of_source` gives the digests of its source's files."""
        return of_source()

    @abstractmethod
    def read(self) -> Any:
        """Reads the pixels or voxels."""


TaskExample = TypeVar("TaskExample", bound=Example)


@dataclass
class Sample(Generic[Item]):
    """A list with an optional size limit, such as the examples that there is time to score."""

    examples: Sequence[Item]
    #: None means all of them.
    limit: int | None = None

    def chosen(self) -> list[Item]:
        """Returns at most `limit` items, evenly spaced and starting with the first."""
        total = len(self.examples)
        count = min(self.limit or total, total)
        return [self.examples[index * total // count] for index in range(count)]


@dataclass
class Split(Generic[TaskExample]):
    trained: list[TaskExample]
    #: If the data set is too small to hold any back, these are also in `trained`.
    held_back: list[TaskExample]

    @cached_property
    def sample(self) -> Sample[TaskExample]:
        """The held-back examples to score. A run with a time limit sets the sample's `limit`."""
        # Empty scenes come last, because a sample of them alone has no score.
        return Sample(sorted(self.held_back, key=lambda example: not example.teaches))

    @property
    def is_disjoint(self) -> bool:
        return {x.group for x in self.trained}.isdisjoint(x.group for x in self.held_back)

    @property
    def scored_on(self) -> str:
        return "held-back data" if self.is_disjoint else "its own training data"

    @property
    def ids(self) -> list[list[str]]:
        return [[example.id for example in part] for part in (self.trained, self.held_back)]
