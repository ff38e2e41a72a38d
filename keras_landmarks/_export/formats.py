"""The list of export formats. Importing it does not load TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from keras_landmarks._environment import import_keras
from keras_landmarks._export.saved_model import versions
from keras_landmarks._extras import import_extra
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
    #: Whether a model of a narrower precision is written, and compared, as its float32 copy.
    needs_float32: ClassVar[bool] = False
    #: Whether `open` imports TensorFlow.
    runs_on_tensorflow: ClassVar[bool] = False

    @abstractmethod
    def write(self, job: ExportJob, path: Path) -> None:
        """Writes the export at `path`. Any further files go beside it."""

    @abstractmethod
    def open(self, path: Path) -> Predictor: ...

    def lies_at(self, path: Path) -> bool:
        return path.suffix.lower() == self.suffix and path.is_file()

    def destination(self, output: Path, options: Mapping[str, Any]) -> Path:
        return output

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        """Runs after the export has matched Keras on `cases`. Returns any further difference."""
        return 0.0


class SavedModelFormat(ExportFormat):
    name, title, suffix = "saved_model", "a SavedModel", ""
    options = ("next_version",)
    runs_on_tensorflow = True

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
    needs_float32 = True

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

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        from keras_landmarks._export.tflite.write import opened_part

        return _check_undecoded(job, cases, lambda part: opened_part(part, path.parent))


class OnnxFormat(ExportFormat):
    name, title, suffix = "onnx", "ONNX", ".onnx"
    needs_float32 = True

    def destination(self, output: Path, options: Mapping[str, Any]) -> Path:
        require_onnx(f"{output} is an ONNX file")
        return output

    def write(self, job: ExportJob, path: Path) -> None:
        from keras_landmarks._export.onnx.write import write_onnx

        write_onnx(job.model, path, job.specs, metadata=job.reference.metadata)

    def open(self, path: Path) -> Predictor:
        from keras_landmarks._runtimes.onnx import OnnxRuntime

        return OnnxRuntime(path)

    def finish(self, job: ExportJob, path: Path, exported: Predictor, cases: list[Case]) -> float:
        from keras_landmarks._export.onnx.write import opened_part

        return _check_undecoded(job, cases, lambda part: opened_part(job.model, part, path.parent))


def _check_undecoded(job: ExportJob, cases: list[Case], opened: Callable[..., Predictor]) -> float:
    from keras_landmarks._export.verify.compare import is_all_padding
    from keras_landmarks._export.verify.undecoded import check_network

    if not is_all_padding(job.reference, cases):
        return 0.0
    return check_network(job.model, job.specs, job.reference, cases[0][0], opened)


def require_onnx(reason: str) -> None:
    """Checks for the packages that writing ONNX needs."""
    import_extra("onnxruntime", "onnx", reason)
    import_keras()  # tf2onnx would import TensorFlow, with all its notices.
    import_extra("tf2onnx", "onnx", reason)


FORMATS: dict[str, ExportFormat] = {
    x.name: x for x in (SavedModelFormat(), TFLiteFormat(), OnnxFormat())
}


def format_at(path: Path) -> ExportFormat | None:
    """Returns the format of the export at `path`, or None if there is none."""
    return next((x for x in FORMATS.values() if x.lies_at(path)), None)


def format_for_name(path: Path) -> ExportFormat:
    """Returns the format that a file extension stands for. Any other name is a SavedModel."""
    return {x.suffix: x for x in FORMATS.values()}.get(path.suffix.lower(), FORMATS["saved_model"])
