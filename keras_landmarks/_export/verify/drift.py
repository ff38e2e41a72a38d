"""How far a quantised export's results lie from Keras's, in the user's units.

Rounding moves results a little, and now and then tips a near tie, so no largest difference can
be promised. The limits here are on typical values, and tell a broken export from a working one.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from keras_landmarks._tasks.comparison import Comparison, Drift, Pairs

# A plain tensor is broken if a channel's RMS error passes this share of its standard deviation.
MOST_ERROR = 0.35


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
