"""Runs an export beside Keras, and refuses one that disagrees.

Quantising moves results a little, and now and then tips a near tie. So the limits for a quantised
export apply to typical values, and only tell a broken export from a working one.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.verify.probes import enlarged, probes, shifted
from keras_landmarks._runtimes.keras_model import REFUSALS
from keras_landmarks._runtimes.predictor import LONE_OUTPUT, Arrays, Predictor
from keras_landmarks._tasks.registry import possible_tasks
from keras_landmarks._tasks.task import Comparison, Drift, Pairs

# In pixels or voxels.
COORDINATE_TOLERANCE = 0.01
# The tolerances of other outputs. They are relative to the largest value, if that is over 1.
PROBABILITY_TOLERANCE, OTHER_TOLERANCE = 1e-4, 1e-3
ROUNDING = 1e-5

#: An input, and Keras's outputs for it.
Case = tuple[Arrays, Arrays]
# A plain tensor is broken if a channel's RMS error passes this share of its standard deviation.
MOST_ERROR = 0.35


def generated_case(reference: Predictor) -> Case:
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


def cases_of(reference: Predictor, samples: Iterable[Arrays]) -> list[Case]:
    try:
        return [(inputs, reference(inputs)) for inputs in samples]
    except tf.errors.OpError as error:
        raise InputError(f"The model does not run on the data: {_cause(error)}") from error


def check_equal(
    runtime: Predictor, reference: Predictor, cases: list[Case]
) -> tuple[float, dict[str, float]]:
    """Returns the largest difference and an empty drift. Free axes are tried at a second size."""
    if larger := enlarged(reference, cases[0][0]):
        with suppress(*REFUSALS):
            cases = [*cases, (larger, reference(larger))]
    largest = 0.0
    for case in cases:
        for inputs, expected in _with_shifts(reference, case):
            found = differences(_run(runtime, inputs), expected)
            if not (off := beyond_tolerance(reference, found, expected)):
                break
        if off:
            raise InputError(f"Its outputs differ from Keras's by {off}.")
        largest = max(largest, *found.values())
    return largest, {}


def check_close(
    runtime: Predictor, reference: Predictor, cases: list[Case]
) -> tuple[float, dict[str, float]]:
    """Checks a quantised export. Returns the largest difference, and each measure of drift."""
    pairs = [(_run(runtime, inputs), expected) for inputs, expected in cases]
    drifts = measure_drift(pairs, _comparisons(reference))
    if broken := [
        f"{drift.label}: {float(drift.value):.3g}" for drift in drifts if drift.is_broken
    ]:
        raise InputError(
            f"Quantised, its outputs differ too much from Keras's ({'; '.join(broken)}). "
            "Check that the data is like the training data, or quantise less."
        )
    largest = max(max(differences(*pair).values()) for pair in pairs)
    return largest, {x.label: float(x.value) for x in drifts}


def finds_nothing(reference: Predictor, cases: list[Case]) -> bool:
    return _all_zero(cases, {key for x in _comparisons(reference) for key in x.found_keys})


def is_all_padding(reference: Predictor, cases: list[Case]) -> bool:
    """A point that is not found is not padding if it has votes: it still reflects the network."""
    evidence = {key for x in _comparisons(reference) for key in x.evidence_keys}
    return finds_nothing(reference, cases) and _all_zero(cases, evidence)


def _comparisons(reference: Predictor) -> list[Comparison]:
    return [task.comparison for task in possible_tasks(reference)]


def _all_zero(cases: list[Case], keys: set[str]) -> bool:
    arrays = [outputs[key] for _, outputs in cases for key in keys if key in outputs]
    return bool(arrays) and not any(map(np.any, arrays))


def timed(runtime: Predictor, inputs: Arrays) -> tuple[float, Arrays]:
    """Returns the milliseconds that one call takes, and its outputs under the export's names."""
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


def beyond_tolerance(
    reference: Predictor, found: Mapping[str, float], expected: Arrays
) -> dict[str, float]:
    limits = {name: _tolerance(name, values) for name, values in expected.items()}
    limits |= {key: COORDINATE_TOLERANCE for x in _comparisons(reference) for key in x.coordinates}
    return {name: difference for name, difference in found.items() if difference > limits[name]}


def _tolerance(name: str, values: np.ndarray) -> float:
    magnitude = float(np.abs(values.astype(float)).max(initial=1, where=np.isfinite(values)))
    # A bare tensor goes by the name "probabilities" even when it holds logits or coordinates.
    share = PROBABILITY_TOLERANCE if name == LONE_OUTPUT else OTHER_TOLERANCE
    return max(min(share * magnitude, COORDINATE_TOLERANCE), ROUNDING * magnitude)


def _with_shifts(reference: Predictor, case: Case) -> Iterator[Case]:
    # Rounding can tip a near tie between two peaks or boxes. That is chance, and does not recur
    # on a shifted input; a faulty conversion does.
    yield case
    for pixels in (1, -1, 2, -2, 3, -3):
        inputs = shifted(case[0], pixels)
        expected = reference(inputs)
        if is_all_padding(reference, [case]) or not is_all_padding(reference, [(inputs, expected)]):
            yield inputs, expected


def _run(runtime: Predictor, inputs: Arrays) -> Arrays:
    try:
        return runtime(inputs)
    except REFUSALS as error:
        raise InputError(f"It does not run: {_cause(error)}") from error


def _cause(error: Exception | None) -> str:
    lines = str(error).strip().splitlines() or [""]
    # TensorFlow puts a stack before the cause, which names the node.
    return next((line for line in reversed(lines) if line.strip() and "[[" not in line), "")[:300]


def measure_drift(pairs: Pairs, comparisons: Iterable[Comparison]) -> list[Drift]:
    """Judges each output by the first comparison that applies, or else as a plain tensor.

    A comparison gives no measures if Keras finds nothing.
    """
    names = list(pairs[0][1])
    for name in names:
        for actual, expected in pairs:
            was_finite = np.isfinite(expected[name]).all()
            if actual[name].shape != expected[name].shape:
                return [Drift(f"number of {name} values", actual[name].size, True)]
            if was_finite and (count := np.count_nonzero(~np.isfinite(actual[name]))):
                return [Drift(f"values of {name} that are not finite", count, True)]
    own = next((x for x in comparisons if x.applies_to(set(names))), Comparison())
    others = [name for name in names if name not in own.keys]
    return [*own.drift(pairs), *(drift for name in others for drift in _of_tensor(name, pairs))]


def _of_tensor(name: str, pairs: Pairs) -> Iterator[Drift]:
    """Each channel is judged by itself, so a coordinate cannot hide the error of a score."""
    first = pairs[0][1][name]
    is_even = first.ndim > 1 and len({x[name].shape[-1] for _, x in pairs}) == 1
    channels = first.shape[-1] if is_even else 1
    actual, expected = (
        np.nan_to_num(np.concatenate([x[name].reshape(-1, channels) for x in side]).astype("f"))
        for side in zip(*pairs, strict=True)
    )
    if not expected.size:
        return
    errors = np.abs(actual - expected)
    # A channel that hardly varies may still be off by a little of its size.
    slack = 0.02 * np.maximum(np.abs(expected).mean(0), min(np.abs(expected).max(), 1))
    limits = MOST_ERROR * expected.std(0) + slack
    is_broken = (np.sqrt(np.square(errors).mean(0)) > limits).any()
    yield Drift(f"mean difference of {name}", errors.mean(), is_broken)
    yield Drift(f"largest difference of {name}", errors.max())
    if first.ndim > 3 and expected.min() >= 0 and expected.max() <= 1:
        classes = [x.argmax(1) if channels > 1 else x > 0.5 for x in (actual, expected)]
        yield Drift(f"cells of {name} that change class (%)", 100 * np.not_equal(*classes).mean())
