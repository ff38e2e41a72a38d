"""Softmax attention that keeps only one chunk of queries' similarities in memory at a time."""

from keras import ops

from keras_landmarks._backend import Tensor, patches
from keras_landmarks._ops.patches import pad
from keras_landmarks._ops.tensors import sizes

# The logit of a masked key. It is finite, so that softmax stays finite when every key is masked.
MASKED = -1e30


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, usable: Tensor, chunk_size: int
) -> Tensor:
    """softmax(queries @ keys.T) @ values over the usable keys; zeros where an image has none.

    queries (B, Q, F), keys (B, K, F), values (B, K, V), usable (B, K) of 0 and 1 -> (B, Q, V).
    """
    batch, count, features = sizes(queries)
    # A compiled loop needs chunks of one size. The smallest that will do wastes the fewest rows.
    turns = (count + chunk_size - 1) // chunk_size
    rows = (count + turns - 1) // turns
    chunks = ops.reshape(pad(queries, [(0, turns * rows - count)]), [batch, turns, rows, features])
    bias = ops.expand_dims((1 - usable) * MASKED, 1)
    mixed = patches.attend(ops.transpose(chunks, (1, 0, 2, 3)), keys, values, bias)
    mixed = ops.reshape(ops.transpose(mixed, (1, 0, 2, 3)), [batch, turns * rows, values.shape[2]])
    return mixed[:, :count] * ops.expand_dims(ops.amax(usable, 1, keepdims=True), 2)
