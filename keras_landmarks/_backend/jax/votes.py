"""Voting, as `tensorflow/votes.py` describes it."""

import functools
import inspect
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from keras_landmarks._backend import votes_compiled
from keras_landmarks._backend.jax import primitives

_IN_RANGE = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def as_one_step(function: Callable) -> Callable:
    """Outside `jax.jit`, a loop would otherwise be compiled again at each call."""
    return jax.jit(function, static_argnames=inspect.getfullargspec(function).kwonlyargs)


def needs_fixed_sizes() -> bool:
    return True


def with_gradient(forward: Callable, backward: Callable) -> Callable:
    def remembering(*inputs: jax.Array) -> tuple:
        output = forward(*inputs)
        return output, (inputs, output)

    function = jax.custom_vjp(forward)
    function.defvjp(remembering, lambda saved, upstream: tuple(backward(*saved, upstream)))
    return function


def pull_back(function: Callable, inputs: Sequence[jax.Array], upstream: jax.Array) -> Sequence:
    def product(*inputs: jax.Array) -> jax.Array:
        row, column, values = function(*inputs)
        return jnp.sum(values * look_up(upstream, row, column))

    return jax.grad(product, range(len(inputs)))(*inputs)


def look_up(table: jax.Array, row: jax.Array, column: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[row, column].get(**_IN_RANGE)


def sum_over_votes(
    table: jax.Array, background: int, threshold: float, entries: Callable, shapes: Sequence
) -> list[jax.Array]:
    if not table.size:
        return [jnp.zeros(shape, "float32") for shape in shapes]
    kernels = votes_compiled.Kernels(jax.lax.population_count, _gather, look_up, _scatter_into)
    return votes_compiled.sum_over_votes(kernels, table, background, threshold, entries, shapes)


def checked_probabilities(values: jax.Array, valid: jax.Array, problem: str) -> jax.Array:
    if not isinstance(valid, jax.core.Tracer):
        return primitives.checked(values, valid, problem)

    def refuse(valid: np.ndarray) -> np.ndarray:
        # Under `jax.vmap` both branches run.
        return primitives.checked(np.float32(1), valid, problem)

    one = jnp.float32(1)
    on_host = functools.partial(jax.pure_callback, refuse, one, vmap_method="sequential")
    return values * jax.lax.cond(valid, lambda _: one, on_host, valid)


def _gather(values: jax.Array, indices: jax.Array) -> jax.Array:
    return values.at[indices].get(**_IN_RANGE)


def _scatter_into(
    sums: jax.Array, row: jax.Array, column: jax.Array, values: jax.Array, add: bool
) -> jax.Array:
    cells = sums.at[row, column]
    return (cells.add if add else cells.set)(values, **_IN_RANGE)
