"""Runs an export beside Keras, and refuses one that disagrees."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.drift import measure_drift
from keras_landmarks._export.runtimes import Runtime, TFLiteFile
from keras_landmarks._export.tflite.split import split
from keras_landmarks._export.tflite.write import convert
from keras_landmarks._export.verify.probes import REFUSALS, enlarged, probes, shifted
from keras_landmarks._runtimes.signature import Specs
from keras_landmarks._tasks.task import Arrays

# In pixels or voxels.
COORDINATE_TOLERANCE = 0.01
COORDINATES = ("points", "points_mm", "spread", "radius_mm", "boxes", "keypoints")
# Other outputs, as a share of their largest value where that is over 1.
PROBABILITY_TOLERANCE, OTHER_TOLERANCE = 1e-4, 1e-3
ROUNDING = 1e-5

#: An input, and what Keras makes of it.
Case = tuple[Arrays, Arrays]


@dataclass
class Proof:
    #: The largest, over all outputs.
    difference: float
    drift: dict[str, float] = field(default_factory=dict)


def generated_case(reference: Runtime) -> Case:
    cause = None
    for probe in probes(reference):
        try:
            return probe, reference(probe)
        except REFUSALS as error:
            cause = error
    raise InputError(
        "The model does not run on a generated input, so the export cannot be checked. "
        f"Give --input-shape or --data. ({_cause(cause)})"
    ) from cause


def cases_of(reference: Runtime, samples: Iterable[Arrays]) -> list[Case]:
    try:
        return [(inputs, reference(inputs)) for inputs in samples]
    except tf.errors.OpError as error:
        raise InputError(f"The model does not run on the data: {_cause(error)}") from error


def prove_equal(runtime: Runtime, reference: Runtime, cases: list[Case]) -> Proof:
    """Also at a second size, where sizes are free."""
    if larger := enlarged(reference, cases[0][0]):
        with suppress(*REFUSALS):
            cases = [*cases, (larger, reference(larger))]
    largest = 0.0
    for case in cases:
        for inputs, expected in _with_shifts(reference, case):
            found = differences(_run(runtime, inputs), expected)
            if not (off := _beyond_tolerance(found, expected)):
                break
        if off:
            raise InputError(f"Its outputs differ from Keras's by {off}.")
        largest = max(largest, *found.values())
    return Proof(largest)


def prove_close(runtime: Runtime, cases: list[Case]) -> Proof:
    pairs = [(_run(runtime, inputs), expected) for inputs, expected in cases]
    drifts = measure_drift(pairs)
    if broken := [
        f"{drift.label}: {float(drift.value):.3g}" for drift in drifts if drift.is_broken
    ]:
        raise InputError(
            f"Quantised, its outputs differ too much from Keras's ({'; '.join(broken)}). "
            "Check that the data is like the training data, or quantise less."
        )
    largest = max(max(differences(*pair).values()) for pair in pairs)
    return Proof(largest, {x.label: float(x.value) for x in drifts})


def prove_network(model: keras.Model, specs: Specs, inputs: Arrays, folder: Path) -> float | None:
    """For when nothing is found: converts the network alone, and compares what it hands on."""
    network, decoder = split(model, specs)
    if decoder is None or not network.specs:
        return None
    path = folder / "undecoded.tflite"
    path.write_bytes(convert(network).pack())
    tensors = {
        name: tf.constant(np.asarray(inputs[name], spec.dtype.as_numpy_dtype))
        for name, spec in network.specs.items()
    }
    expected = {name: np.asarray(x) for name, x in network.call(tensors).items()}
    found = differences(TFLiteFile(path).run(inputs), expected)
    if off := _beyond_tolerance(found, expected):
        raise InputError(f"Before decoding, its values differ from Keras's by {off}.")
    return max(found.values())


def finds_nothing(cases: list[Case]) -> bool:
    return _all_zero(cases, ("num_detections", "found", "mass"))


def is_all_padding(cases: list[Case]) -> bool:
    """A point that is not found still tells of the network, unless it has no vote at all."""
    return finds_nothing(cases) and _all_zero(cases, ("num_detections", "scores", "mass"))


def _all_zero(cases: list[Case], keys: tuple[str, ...]) -> bool:
    arrays = [outputs[key] for _, outputs in cases for key in keys if key in outputs]
    return bool(arrays) and not any(map(np.any, arrays))


def timed(runtime: Runtime, inputs: Arrays) -> tuple[float, Arrays]:
    """Milliseconds, and the outputs under their own names."""
    began = time.perf_counter()
    outputs = runtime.run(inputs)
    return (time.perf_counter() - began) * 1000, outputs


def differences(
    actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]
) -> dict[str, float]:
    return {name: _difference(actual[name], wanted) for name, wanted in expected.items()}


@np.errstate(invalid="ignore")
def _difference(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    apart = np.where(same, 0, np.abs(actual.astype(float) - expected))
    return float(np.nan_to_num(apart, nan=np.inf, posinf=np.inf).max(initial=0))


def _beyond_tolerance(found: Mapping[str, float], expected: Arrays) -> dict[str, float]:
    return {name: x for name, x in found.items() if x > _tolerance(name, expected[name])}


def _tolerance(name: str, values: np.ndarray) -> float:
    if name in COORDINATES:
        return COORDINATE_TOLERANCE
    magnitude = float(np.abs(values.astype(float)).max(initial=1, where=np.isfinite(values)))
    # A bare tensor goes by the name "probabilities" even when it holds logits or coordinates.
    share = PROBABILITY_TOLERANCE if name == "probabilities" else OTHER_TOLERANCE
    return max(min(share * magnitude, COORDINATE_TOLERANCE), ROUNDING * magnitude)


def _with_shifts(reference: Runtime, case: Case) -> Iterator[Case]:
    # Rounding can tip a near tie between two peaks or boxes. That is chance, and does not recur
    # on a shifted input; a faulty conversion does.
    yield case
    for pixels in (1, -1, 2, -2, 3, -3):
        inputs = shifted(case[0], pixels)
        expected = reference(inputs)
        if is_all_padding([case]) or not is_all_padding([(inputs, expected)]):
            yield inputs, expected


def _run(runtime: Runtime, inputs: Arrays) -> Arrays:
    try:
        return runtime(inputs)
    except REFUSALS as error:
        raise InputError(f"It does not run: {_cause(error)}") from error


def _cause(error: Exception | None) -> str:
    lines = str(error).strip().splitlines() or [""]
    # TensorFlow puts a stack before the cause, which names the node.
    return next((line for line in reversed(lines) if line.strip() and "[[" not in line), "")[:300]
