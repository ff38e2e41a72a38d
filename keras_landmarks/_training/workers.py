"""A team of several processes, and the messages between them."""

import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._internals import set_cluster_timeouts
from keras_landmarks._progress import note
from keras_landmarks._training.interrupts import on_interrupt
from keras_landmarks._training.team import ROLES, Cluster, Team

# These keys are far above those that a strategy assigns to its own collectives.
GROUP_KEY = MESSAGES_KEY = 2**30
ARRAYS_KEY = MESSAGES_KEY + 1
# TensorFlow keeps a record of each key, so all traffic goes through two, in pieces of one size.
MESSAGE_PIECE, ARRAY_PIECE = 256, 2**17
# TensorFlow allows an hour to join, and ten seconds of silence, which a busy machine exceeds.
JOINING_SECONDS, SILENCE_SECONDS = 600, 90
LOST = (
    tf.errors.UnavailableError,
    tf.errors.DeadlineExceededError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
)


class Workers(Team):
    def __init__(self, cluster: Cluster) -> None:
        self.addresses, self.rank = cluster.addresses, cluster.rank
        self.is_chief = cluster.rank == 0
        self._strategy = _connect(cluster)

    def strategy(self) -> tf.distribute.Strategy:
        return self._strategy

    def each(self, work: Callable[[], Any]) -> list[Any]:
        try:
            message = {"result": work()}
        except (InputError, OSError) as error:
            self._exchange({"error": str(error), "mistake": isinstance(error, InputError)})
            raise
        messages = self._exchange(message)
        for address, message in zip(self.addresses, messages, strict=True):
            if "error" in message:
                kind = InputError if message["mistake"] else ConnectionError
                raise kind(f"The worker at {address} stopped: {message['error']}")
        return [message["result"] for message in messages]

    def chiefs_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        flat = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
        flat = np.pad(flat if self.is_chief else np.zeros_like(flat), (0, -len(flat) % ARRAY_PIECE))
        pieces = [self._sum(piece, ARRAYS_KEY) for piece in flat.reshape(-1, ARRAY_PIECE)]
        parts = np.split(np.concatenate(pieces), np.cumsum([array.size for array in arrays]))[:-1]
        return [
            part.reshape(array.shape).astype(array.dtype)
            for part, array in zip(parts, arrays, strict=True)
        ]

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            yield
        except LOST as error:
            raise ConnectionError(
                "Another worker has stopped or cannot be reached. The last checkpoint is kept: "
                "start all workers again with --resume."
            ) from error

    def _exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Shares messages by summing arrays in which each worker fills one row, until all end."""
        rest = json.dumps(message).encode()
        pieces: list[np.ndarray] = []
        while not pieces or pieces[-1][:, -1].any():
            own, rest = rest[:MESSAGE_PIECE], rest[MESSAGE_PIECE:]
            rows = np.zeros((len(self.addresses), MESSAGE_PIECE), np.int32)
            rows[self.rank, : len(own)] = list(own)
            pieces.append(self._sum(rows, MESSAGES_KEY))
        return [json.loads(row[row > 0].astype(np.uint8).tobytes()) for row in np.hstack(pieces)]

    def _sum(self, values: np.ndarray, key: int) -> np.ndarray:
        # This sum runs between the workers' CPUs, while the strategy's own involve all devices.
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=values,
                group_size=len(self.addresses),
                group_key=GROUP_KEY,
                instance_key=key,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()


@cache  # A process can join only once, however often it trains.
def _connect(cluster: Cluster) -> tf.distribute.Strategy:
    own = cluster.addresses[cluster.rank]
    others = ", ".join(address for address in cluster.addresses if address != own)
    note(f"This is the {'worker' if cluster.rank else 'chief'} at {own}. Waiting for {others}.")
    spec = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec()
    tasks_by_job = {str(role): spec.num_tasks(role) for role in ROLES if role in spec.jobs}
    set_cluster_timeouts(tasks_by_job, JOINING_SECONDS, SILENCE_SECONDS)
    try:
        # Python's own handler would run only once the wait is over.
        with on_interrupt(signal.SIG_DFL):
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError(
            "With TF_CONFIG set, call train before anything else uses TensorFlow."
        ) from error
    except LOST as error:
        raise ConnectionError(
            f"Not all of {others} joined in time. Check TF_CONFIG on each."
        ) from error
    except tf.errors.OpError as error:
        raise InputError(
            f"TF_CONFIG: cannot join as {own}. Is its port in use? {error.message.splitlines()[0]}"
        ) from error
