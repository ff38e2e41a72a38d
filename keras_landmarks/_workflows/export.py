"""Exporting, proven in the real runtime before the file gets its name."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from keras_landmarks._errors import InputError
from keras_landmarks._export.saved_model import versions
from keras_landmarks._files import move_to_new, prepare_output, refuse_existing, written_whole
from keras_landmarks._workflows.load import Model, load
from keras_landmarks.io.input_range import parse_range

if TYPE_CHECKING:
    from keras_landmarks._export.runtimes import Described, Runtime
    from keras_landmarks._tasks.task import Arrays

FORMATS = ("saved_model", "tflite")
QUANTIZATIONS = ("float16", "int8")
#: Endings that promise another kind of file. A folder's name may hold any other dot: "bees.v2".
OTHER_FORMATS = re.compile(
    r"\.(tflite|tfl|lite|litert|task|keras|h5|hdf5?|pb|pbtxt|ckpt|tfjs|onnx|ort|pt|pt2|pte|pth|ptl"
    r"|torchscript|safetensors|gguf|mlmodelc?|mlpackage|coreml|engine|trt|plan|xml|bin|param|ncnn"
    r"|mnn|rknn|hef|dlc|blob|caffemodel|pdmodel|mlir|pkl|pickle|joblib|np[yz]|mat|json|ya?ml|toml"
    r"|txt|csv|zip|tar|t?gz|bz2|xz|7z)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    megabytes: float
    #: Name -> its shape and type, as text. For TFLite, in the order of the interpreter's indices.
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True)
class Exported(ExportedFile):
    #: The second file of a static export.
    decoder: ExportedFile | None
    #: The names of a SavedModel's signatures, or of a TFLite file's one.
    signatures: list[str]
    #: For one example, once warm.
    milliseconds: float
    #: The largest over all outputs, against Keras.
    difference: float
    #: For a quantised export: what moved, with its unit -> by how much.
    drift: dict[str, float]


def export(
    model: Model,
    output: str | Path,
    *,
    format: Literal["saved_model", "tflite"] | None = None,
    quantize: Literal["float16", "int8"] | None = None,
    data: Any = None,
    input_shape: str | Sequence[int] | None = None,
    input_range: str | Sequence[float] | None = None,
    static: bool = False,
    next_version: bool = False,
    **data_options: Any,
) -> Exported:
    """Writes MODEL as a SavedModel or as builtin-only TFLite, with its decoder inside.

    The written file is run and compared with Keras. If they disagree, no file is left.

    Args:
        format: By default "tflite" for an `output` that ends so, and otherwise "saved_model".
        quantize: Smaller TFLite files. Inputs, outputs, geometry and decoding keep their types.
        data: What to compare on, and to calibrate "int8" on: a data set, a folder of images or
            scans, a `.npy` or `.npz` file, an array, a dictionary of arrays by input name, or an
            iterable of those, such as a `tf.data.Dataset`.
        input_shape: Fixes the spatial sizes, for a batch of one; or the images' whole shape.
        input_range: The values that a model of floats expects for black and for white, such as
            (0, 1). It travels with the export. Files are read into it, so a SavedModel takes
            JPEG and PNG bytes only if it is known.
        static: Writes a TFLite network with only static tensors, for GPU delegates. Its decoder
            goes into a second file, `NAME.decoder.tflite`.
        next_version: Writes a SavedModel as the next numbered folder inside `output`.
        **data_options: As for `evaluate`, such as the `spacing` of slice stacks.
    """
    path, shape = Path(output), None if input_shape is None else _sizes(input_shape)
    format = format or ("tflite" if path.suffix.lower() == ".tflite" else "saved_model")
    _check_options(path, format, quantize, static, next_version)
    stated = None if input_range is None else parse_range(input_range)
    if data is None and (quantize == "int8" or data_options):
        need = "--quantize int8" if quantize == "int8" else f"--{next(iter(data_options))}"
        raise InputError(f"{need} needs --data: the training data, or some images or scans.")
    path = versions.next_version(path) if next_version else path
    prepare_output(path)
    keras_model = load(model)
    from keras_landmarks._export import runtimes
    from keras_landmarks._export.saved_model.serving_check import prepare_for_serving
    from keras_landmarks._export.saved_model.write import write_saved_model
    from keras_landmarks._export.tflite import precision
    from keras_landmarks._export.tflite.write import write_tflite
    from keras_landmarks._export.verify import compare as proof
    from keras_landmarks._export.verify.samples import Samples, read_samples
    from keras_landmarks._runtimes import input_units as units
    from keras_landmarks._runtimes import signature

    if format == "tflite":
        keras_model = precision.in_float32(keras_model)
    specs = signature.input_specs(keras_model)
    if shape or static:
        specs = signature.fixed_specs(keras_model, shape)
    if static:
        refuse_existing(runtimes.decoder_path(path))
    reference = runtimes.KerasRuntime(keras_model, specs)
    if stated:
        reference.metadata = units.with_range(reference.metadata, reference.inputs, stated)
    if data is None:
        samples, cases = Samples([], []), [proof.generated_case(reference)]
    else:
        samples = read_samples(reference, data, data_options)
        cases = proof.cases_of(reference, (read() for read in samples.compared))

    with ExitStack() as undo, written_whole(path, replace=False) as temporary:
        try:
            if format == "tflite":
                examples = (read() for read in samples.calibrating)
                write_tflite(
                    keras_model,
                    temporary,
                    specs,
                    quantize=quantize,
                    samples=examples,
                    static=static,
                    metadata=reference.metadata,
                )
            else:
                write_saved_model(
                    keras_model, temporary, specs, for_serving=True, metadata=reference.metadata
                )
            runtime = runtimes.RUNTIMES[format](temporary)
            if quantize:
                proven = proof.prove_close(runtime, cases)
            else:
                proven = proof.prove_equal(runtime, reference, cases)
            if proof.is_all_padding(cases) and format == "tflite":
                apart = proof.prove_network(keras_model, specs, cases[0][0], temporary.parent)
                proven.difference = max(proven.difference, apart or 0)
        except InputError as error:
            raise InputError(f"{path} was not written. {error}") from error
        if isinstance(runtime, runtimes.SavedModelRuntime):
            # Warm-up requests travel with the export, so they never hold the user's data.
            probe, _ = cases[0] if data is None else proof.generated_case(reference)
            prepare_for_serving(temporary, runtime.signatures, runtime, probe)
        milliseconds, outputs = proof.timed(runtime, cases[0][0])
        first, *others = (
            _describe(path.with_name(name), temporary.with_name(name), part, reference, outputs)
            for name, part in getattr(runtime, "files", {path.name: runtime}).items()
        )
        signatures = list(getattr(runtime, "signatures", ["serving_default"]))
        for other in others:
            move_to_new(temporary.with_name(other.path.name), other.path)
            # A decoder whose network never got its name would only be in the next export's way.
            undo.push(partial(_remove_on_error, other.path))
    if proof.finds_nothing(cases) and (quantize or data is not None):
        warnings.warn(
            "Keras finds nothing in the inputs that were compared, so how far results move is "
            "unknown. Give --data that shows what the model looks for.",
            stacklevel=2,
        )
    return Exported(
        **vars(first),
        decoder=next(iter(others), None),
        signatures=signatures,
        milliseconds=milliseconds,
        difference=proven.difference,
        drift=proven.drift,
    )


def _remove_on_error(file: Path, error: type[BaseException] | None, *_: object) -> None:
    if error:
        file.unlink()


def _check_options(
    path: Path, format: str, quantize: str | None, static: bool, next_version: bool
) -> None:
    if format not in FORMATS:
        raise InputError(f"The format must be one of {FORMATS}. Received: {format!r}")
    if quantize not in (None, *QUANTIZATIONS):
        raise InputError(f"quantize must be one of {QUANTIZATIONS}. Received: {quantize!r}")
    if format == "tflite" and path.suffix.lower() != ".tflite":
        raise InputError(f"{path} must end in .tflite.")
    if format == "tflite" and next_version:
        raise InputError("--next-version needs --format saved_model.")
    if format != "tflite" and OTHER_FORMATS.fullmatch(path.suffix):
        raise InputError(
            f"export writes a SavedModel or TFLite. A SavedModel is a folder, so {path} must not "
            f"end in {path.suffix}."
        )
    if format != "tflite" and (quantize or static):
        raise InputError(f"--{'quantize' if quantize else 'static'} needs --format tflite.")


def _sizes(shape: str | Sequence[int]) -> tuple[int, ...]:
    try:
        if isinstance(shape, str):
            sizes = tuple(map(int, re.split(r"\s*[,xX\s]\s*", shape.strip("()[] "))))
        else:
            sizes = tuple(map(operator.index, shape))
    except (TypeError, ValueError):
        sizes = ()
    if min(sizes, default=0) < 1:
        raise InputError(f"--input-shape is sizes like 360,640 or 96,96,64. Received: {shape!r}")
    return sizes


def _describe(
    path: Path, written: Path, part: Runtime, reference: Runtime, results: Arrays
) -> ExportedFile:
    files = written.rglob("*") if written.is_dir() else [written]
    # A runtime leaves the sizes after a loop open, even those that Keras knows.
    is_fixed = all(all(shape) for shape, _ in reference.inputs.values())
    declared = reference.outputs
    if len(results) == 1:  # whose name the export has chosen
        declared = dict(zip(results, declared.values(), strict=True))
    known = {x: results[x].shape if is_fixed else y[0] for x, y in declared.items()}
    return ExportedFile(
        path,
        sum(file.stat().st_size for file in files) / 1e6,
        _as_text(part.inputs, {}),
        _as_text(part.outputs, known),
    )


def _as_text(tensors: Described, shapes: Mapping[str, tuple]) -> dict[str, str]:
    return {name: f"{shapes.get(name, shape)} {dtype}" for name, (shape, dtype) in tensors.items()}
