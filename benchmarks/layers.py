"""The speed of votes, NMS and patches on your hardware, first call included.

    KERAS_BACKEND=jax python benchmarks/layers.py

It needs only Keras and its backend, generates its input, and uses a GPU if the backend finds one.
nms.py adds the peers that have to be installed.
"""

import nms
import patches
import votes
from timing import BACKEND, keras, print_rows


def main() -> None:
    tensor = keras.ops.ones(1)
    print(f"Keras {keras.__version__} on {BACKEND}, with tensors on {tensor.device}.\n")
    print_rows(votes.measure() + patches.measure())
    nms.speed({}, (1, nms.BATCH), nms.ROUNDS)


if __name__ == "__main__":
    main()
