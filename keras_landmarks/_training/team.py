"""The processes that train together: this one alone, or the workers that `TF_CONFIG` names."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf
import os
from dataclasses import dataclass
from typing import Annotated, Literal

import pydantic

from keras_landmarks._errors import InputError

EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


Role = Literal["chief", "worker"]
ROLES: tuple[Role, ...] = ("chief", "worker")


class Team:
    """One process with all its GPUs. In a larger team, all must make the same calls in order."""

    #: The chief validates, keeps the time and writes the run folder.
    is_chief = True

    def strategy(self) -> tf.distribute.Strategy:
        import tensorflow as tf

        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        if len(devices) == 1:
            return tf.distribute.get_strategy()
        return tf.distribute.MirroredStrategy([device.name for device in devices])

    def each(self, work: Callable[[], Any]) -> list[Any]:
        """Runs `work` on every worker, and returns all results as JSON values, the chief's first.

        If `work` meets a user's mistake or a full disk on any worker, all of them raise.
        """
        return [work()]

    def chief(self, work: Callable[[], Any]) -> Any:
        """Runs `work` on the chief while the others wait, and returns its result to all."""
        return self.each(work if self.is_chief else lambda: None)[0]

    def chiefs_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return arrays

    def watched(self) -> AbstractContextManager[None]:
        """Raises `ConnectionError` if another worker stops or cannot be reached."""
        return nullcontext()


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if host.split() != [host] or "/" in host or not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{address!r} is not HOST:PORT")
    return address


class _Task(pydantic.BaseModel):
    type: Role
    index: pydantic.NonNegativeInt


class _Config(pydantic.BaseModel):
    cluster: dict[Role, list[Annotated[str, pydantic.AfterValidator(_host_and_port)]]]
    task: _Task


@dataclass(frozen=True)
class Cluster:
    #: The address of every worker, starting with the chief.
    addresses: tuple[str, ...]
    #: This process's place in `addresses`.
    rank: int


def read_cluster() -> Cluster | None:
    """Returns None if this process trains alone."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return None
    try:
        config = _Config.model_validate_json(text)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = [".".join(str(part) for part in first["loc"] if part != "[key]")]
        raise _refusal(": ".join(filter(None, [*place, first["msg"]]))) from error
    addresses = tuple(address for role in ROLES for address in config.cluster.get(role, []))
    role, index = config.task.type, config.task.index
    own = config.cluster.get(role, [])
    if index >= len(own):
        raise _refusal(f"task.index is {index}, counted from 0, but cluster.{role} has {len(own)}")
    if len(config.cluster.get("chief", ["none"])) != 1:
        raise _refusal("cluster.chief must have one address, or be left out")
    if len(set(addresses)) < len(addresses):
        raise _refusal("two tasks have one address")
    return Cluster(addresses, addresses.index(own[index])) if len(addresses) > 1 else None


def _refusal(cause: str) -> InputError:
    return InputError(f"TF_CONFIG: {cause}. Unset it to train alone, or write it like {EXAMPLE}")
