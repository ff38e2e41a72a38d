"""Exports a model, and verifies the file in its real runtime before giving it its final name."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from keras_landmarks._errors import InputError
from keras_landmarks._export.formats import FORMATS, ExportFormat, ExportJob, format_for_name
from keras_landmarks._files import move_to_new, prepare_output, written_whole
from keras_landmarks._input_range import parse_range
from keras_landmarks._runtimes.metadata import Described
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._workflows.load import Model, load

QUANTIZATIONS = ("float16", "int8")
#: Extensions of other kinds of file. A folder's name may have any other dot, as in "bees.v2".
OTHER_FORMATS = re.compile(
    r"\.(tfl|lite|litert|task|keras|h5|hdf5?|pb|pbtxt|ckpt|tfjs|ort|pt|pt2|pte|pth|ptl"
    r"|torchscript|safetensors|gguf|mlmodelc?|mlpackage|coreml|engine|trt|plan|xml|bin|param|ncnn"
    r"|mnn|rknn|hef|dlc|blob|caffemodel|pdmodel|mlir|pkl|pickle|joblib|np[yz]|mat|json|ya?ml|toml"
    r"|txt|csv|zip|tar|t?gz|bz2|xz|7z)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ExportedFile:
    path: Path
    megabytes: float
    #: Each tensor's shape and type as text, by name. For TFLite, in the interpreter's index order.
    inputs: dict[str, str]
    outputs: dict[str, str]


@dataclass(frozen=True)
class Exported(ExportedFile):
    #: The second file of a static export.
    decoder: ExportedFile | None
    #: The names of the signatures. A TFLite file has only one.
    signatures: list[str]
    #: The time that one example takes, after a warm-up.
    milliseconds: float
    #: The largest absolute difference from Keras, over all outputs.
    difference: float
    #: For a quantised export, how far the results moved. Each key names a measure and its unit.
    drift: dict[str, float]


def export(
    model: Model,
    output: str | Path,
    *,
    format: str | None = None,
    quantize: Literal["float16", "int8"] | None = None,
    data: Any = None,
    input_shape: str | Sequence[int] | None = None,
    input_range: str | Sequence[float] | None = None,
    static: bool = False,
    next_version: bool = False,
    **data_options: Any,
) -> Exported:
    """Writes MODEL as a SavedModel, builtin-only TFLite or ONNX, with its decoder inside.

    The written file is run and compared with Keras. If they disagree, no file is left.

    Args:
        format: By default "tflite" or "onnx" for an `output` that ends so, and else "saved_model".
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
    given = {"next_version": next_version, "quantize": quantize, "static": static}
    options = {name: value for name, value in given.items() if value}
    chosen = _checked_format(path, format, options)
    stated = None if input_range is None else parse_range(input_range)
    if data is None and (quantize == "int8" or data_options):
        need = "--quantize int8" if quantize == "int8" else f"--{next(iter(data_options))}"
        raise InputError(f"{need} needs --data: the training data, or some images or scans.")
    path = chosen.destination(path, options)
    prepare_output(path)
    keras_model = load(model)

    from keras_landmarks._export.precision import in_float32
    from keras_landmarks._export.tracing import fixed_specs
    from keras_landmarks._export.verify import compare
    from keras_landmarks._export.verify.samples import read_samples
    from keras_landmarks._runtimes.input_units import with_range
    from keras_landmarks._runtimes.keras_model import KerasRuntime, input_specs

    keras_model = in_float32(keras_model) if chosen.needs_float32 else keras_model
    specs = fixed_specs(keras_model, shape) if shape or static else input_specs(keras_model)
    reference = KerasRuntime(keras_model, specs)
    if stated:
        reference.metadata = with_range(reference.metadata, reference.inputs, stated)
    if data is None:
        for_ranges, cases = None, [compare.generated_case(reference)]
    else:
        samples = read_samples(reference, data, data_options)
        for_ranges = (read() for read in samples.for_ranges)
        cases = compare.cases_of(reference, (read() for read in samples.compared))
    job = ExportJob(keras_model, specs, reference, options, for_ranges)

    with ExitStack() as undo:
        with written_whole(path, replace=False) as temporary:
            try:
                chosen.write(job, temporary)
                exported = chosen.open(temporary)
                check = compare.check_close if quantize else compare.check_equal
                difference, drift = check(exported, reference, cases)
                difference = max(difference, chosen.finish(job, temporary, exported, cases))
            except InputError as error:
                raise InputError(f"{path} was not written. {error}") from error
            milliseconds, outputs = compare.timed(exported, cases[0][0])
            first, *others = (
                _describe(path.with_name(name), temporary.parent, part, reference, outputs)
                for name, part in (exported.files or {path.name: exported}).items()
            )
            for other in others:
                move_to_new(temporary.with_name(other.path.name), other.path)
                # If the first file cannot be put in place, this one would block the next export.
                undo.callback(other.path.unlink)
        undo.pop_all()
    if compare.finds_nothing(reference, cases) and (quantize or data is not None):
        warnings.warn(
            "Keras finds nothing in the inputs that were compared, so how far results move is "
            "unknown. Give --data that shows what the model looks for.",
            stacklevel=2,
        )
    return Exported(
        **vars(first),
        decoder=next(iter(others), None),
        signatures=list(exported.signatures),
        milliseconds=milliseconds,
        difference=difference,
        drift=drift,
    )


def _checked_format(path: Path, name: str | None, options: Mapping[str, Any]) -> ExportFormat:
    if name and name not in FORMATS:
        raise InputError(f"The format must be one of {tuple(FORMATS)}. Received: {name!r}")
    chosen = FORMATS[name] if name else format_for_name(path)
    if (quantize := options.get("quantize")) not in (None, *QUANTIZATIONS):
        raise InputError(f"quantize must be one of {QUANTIZATIONS}. Received: {quantize!r}")
    if chosen.suffix and path.suffix.lower() != chosen.suffix:
        raise InputError(f"{path} must end in {chosen.suffix}.")
    if not chosen.suffix and (OTHER_FORMATS.fullmatch(path.suffix) or format_for_name(path).suffix):
        raise InputError(
            f"export writes {' or '.join(x.title for x in FORMATS.values())}. A SavedModel is a "
            f"folder, so {path} must not end in {path.suffix}."
        )
    for option in sorted(options.keys() - chosen.options):
        names = " or ".join(x.name for x in FORMATS.values() if option in x.options)
        raise InputError(f"--{option.replace('_', '-')} needs --format {names}.")
    return chosen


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
    path: Path, scratch: Path, part: Predictor, reference: Predictor, results: Arrays
) -> ExportedFile:
    written = scratch / path.name
    files = written.rglob("*") if written.is_dir() else [written]
    # A runtime leaves the sizes after a loop open, even those that Keras knows.
    is_fixed = all(all(shape) for shape, _ in reference.inputs.values())
    declared = reference.outputs
    if len(results) == 1:  # The export has chosen its own name for a single output.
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
