"""NMS, as `tensorflow/nms.py` describes it. Eager calls are compiled too, once for each shape."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from keras_landmarks._backend import nms_xla
from keras_landmarks._backend.nms_problem import Job, Named


@partial(jax.jit, static_argnums=0)
def suppress(job: Job, inputs: Sequence[jax.Array], thresholds: Named) -> Named:
    return nms_xla.suppress(job, inputs, thresholds, jax.lax.population_count)


def can_skip_keras(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


def split(values: jax.Array, sizes: Sequence[int], axis: int = 0) -> Sequence[jax.Array]:
    return jax.lax.split(values, sizes, axis)
