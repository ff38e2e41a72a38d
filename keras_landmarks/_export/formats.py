"""The list of export formats. Importing it does not load TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from keras_landmarks._export.saved_model import versions
from keras_landmarks._files import refuse_existing
from keras_landmarks._runtimes.metadata import decoder_path
from keras_landmarks._runtimes.predictor import Arrays, Predictor

if TYPE_CHECKING:
    import keras

    from keras_landmarks._export.verify.compare import Case
    from keras_landmarks._runtimes.keras_model import Specs


@dataclass(frozen=True)
class ExportJob:
    """Everything that a format needs in order to write an export."""

    model: keras.Model
    specs: Specs
    #: The Keras model as a predictor. Its `metadata` is the one to store.
    reference: Predictor
    #: The values that the user has set for the format's `options`.
    options: Mapping[str, Any]
    #: The inputs from `--data` on which to measure ranges, or None if there is no data.
    samples: Iterable[Arrays] | None


class ExportFormat(ABC):
    name: ClassVar[str]
    #: The format's name as it appears in messages.
    title: ClassVar[str]
    #: The file extension, or "" if the export is a folder.
    suffix: ClassVar[str]
    #: The format-specific options of `export` that this format accepts.
    options: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def write(self, job: ExportJob, path: Path) -> None:
        """Writes the export at `path`. Any further files go beside it."""

    @abstractmethod
    def open(self, path: Path) -> Predictor: ...

    def lies_at(self, path: Path) -> bool:
        return path.suffix.lower() == self.suffix and path.is_file()

    def destination(self, output: Path, options: Mapping[str, Any]) -> Path:
        return output

    def prepare(self, model: keras.Model) -> keras.Model:
        """Returns the model to write, which is also the one that the export is compared with."""
        return model

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        """Runs after the export has matched Keras on `cases`. Returns any further difference."""
        return 0.0


class SavedModelFormat(ExportFormat):
    name, title, suffix = "saved_model", "a SavedModel", ""
    options = ("next_version",)

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_landmarks._export.saved_model.write import write_saved_model

        metadata = job.reference.metadata
        write_saved_model(job.model, path, job.specs, for_serving=True, metadata=metadata)

    def open(self, path: Path) -> Predictor:
        from keras_landmarks._runtimes.saved_model import SavedModelRuntime

        return SavedModelRuntime(path)

    def lies_at(self, path: Path) -> bool:
        return versions.is_saved_model(path)

    def destination(self, output: Path, options: Mapping[str, Any]) -> Path:
        return versions.next_version(output) if "next_version" in options else output

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        from keras_landmarks._export.saved_model.for_serving import prepare_for_serving
        from keras_landmarks._export.verify.compare import generated_case

        # Warm-up requests travel with the export, so they must never hold the user's data.
        probe, _ = cases[0] if job.samples is None else generated_case(job.reference)
        prepare_for_serving(path, exported, probe)
        return 0.0


class TFLiteFormat(ExportFormat):
    name, title, suffix = "tflite", "TFLite", ".tflite"
    options = ("quantize", "static")

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_landmarks._export.tflite.write import write_tflite

        metadata, samples = job.reference.metadata, job.samples or ()
        write_tflite(job.model, path, job.specs, samples=samples, metadata=metadata, **job.options)

    def open(self, path: Path) -> Predictor:
        from keras_landmarks._runtimes.tflite import TFLiteRuntime

        return TFLiteRuntime(path)

    def destination(self, output: Path, options: Mapping[str, Any]) -> Path:
        if "static" in options:
            refuse_existing(decoder_path(output))
        return output

    def prepare(self, model: keras.Model) -> keras.Model:
        from keras_landmarks._export.tflite.write import in_float32

        return in_float32(model)

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        from keras_landmarks._export.tflite.write import check_network
        from keras_landmarks._export.verify.compare import is_all_padding

        if is_all_padding(job.reference, cases):
            return check_network(job.model, job.specs, job.reference, cases[0][0], path.parent)
        return 0.0


FORMATS: dict[str, ExportFormat] = {x.name: x for x in (SavedModelFormat(), TFLiteFormat())}


def format_at(path: Path) -> ExportFormat | None:
    """Returns the format of the export at `path`, or None if there is none."""
    return next((x for x in FORMATS.values() if x.lies_at(path)), None)


def format_for_name(path: Path) -> ExportFormat:
    """Returns the format that a file extension stands for. Any other name is a SavedModel."""
    return {x.suffix: x for x in FORMATS.values()}.get(path.suffix.lower(), FORMATS["saved_model"])
