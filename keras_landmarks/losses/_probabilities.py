"""The cross-entropy of a head that gives probabilities."""

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._backend import votes as backend

EPSILON = 1e-7
# How far rounding may take a probability past 0 or 1.
TOLERANCE = 1e-5


def cross_entropy(said: Tensor, is_true: Tensor, counts: Tensor, loss: str) -> Tensor:
    """Is zero where `counts` is false. Logits are an error, which names the `loss`."""
    problem = (
        f"{loss} takes probabilities in [0, 1], but these look like logits. "
        "Apply a sigmoid or a softmax first, or use VoteHead."
    )
    # NaN passes, so that a run that has diverged is reported as such.
    valid = ~ops.any(ops.abs(said - 0.5) > 0.5 + TOLERANCE)
    said = backend.checked_probabilities(said, valid, problem)
    right = ops.where(is_true, said, 1 - said)
    right = ops.where(counts & ~(right < 0), right, 0.0)
    return ops.where(counts, -ops.log(right + EPSILON), 0.0)
