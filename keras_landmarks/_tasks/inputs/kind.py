"""The interface of a kind of input, and a task's list of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from keras_landmarks._runtimes.predictor import Arrays, Predictor


class InputKind(ABC):
    """One kind of source, which is a file or a folder that holds one scan or image."""

    #: What the model receives, such as "image" or "scan". Its metadata states this as "input".
    gives: ClassVar[str]
    #: The rank of that tensor, with its batch and channel axes.
    rank: ClassVar[int]
    #: The endings of its files, in lower case.
    suffixes: ClassVar[tuple[str, ...]] = ()
    #: The model inputs that `sample` supplies beside the image.
    further_inputs: ClassVar[tuple[str, ...]] = ()
    #: How many sources `export` uses to measure int8 ranges, and how many to compare outputs.
    sample_counts: ClassVar[tuple[int, int]] = (32, 8)
    #: Whether `Task.predict` keeps its progress in its folder, which then outlasts a kill.
    resumes: ClassVar[bool] = False

    def reads(self, source: Path) -> bool:
        return source.name.lower().endswith(self.suffixes)

    def find(self, path: Path) -> list[Path]:
        """Lists the sources at a path that the user named, which may itself be one."""
        return sorted(filter(self.reads, path.glob("[!.]*") if path.is_dir() else [path]))

    def lies_in(self, path: Path) -> bool:
        return bool(self.find(path))

    def stem(self, source: Path, /) -> str:
        return source.stem

    def files_of(self, source: Path, /) -> list[Path]:
        """All the files whose content makes up the source."""
        return [source]

    @abstractmethod
    def samples(
        self, predictor: Predictor, name: str, source: Path, data: Any
    ) -> dict[Path, Callable[[], Arrays]]:
        """For `export`: a reader of each model input in a source, without a batch axis.

        `name` is the model's image input.
        """


class SingleInput(InputKind):
    """A kind whose every source is one input of the model."""

    def samples(
        self, predictor: Predictor, name: str, source: Path, data: Any
    ) -> dict[Path, Callable[[], Arrays]]:
        return {source: partial(self.sample, predictor, name, source, data)}

    @abstractmethod
    def sample(self, predictor: Predictor, name: str, source: Path, data: Any) -> Arrays: ...


Kind = TypeVar("Kind", bound=InputKind)


class InputKinds(list[Kind]):
    """The first kind is the default. It reads, or refuses, every source that no other claims."""

    def of(self, source: Path) -> Kind:
        return next((kind for kind in self[1:] if kind.reads(source)), self[0])

    def giving(self, gives: str) -> "InputKinds[Kind]":
        return InputKinds(kind for kind in self if kind.gives == gives)

    def find(self, path: Path) -> list[Path]:
        return list(dict.fromkeys(source for kind in self for source in kind.find(path)))

    def stem(self, source: Path) -> str:
        return self.of(source).stem(source)

    def files_of(self, source: Path) -> list[Path]:
        return self.of(source).files_of(source)
