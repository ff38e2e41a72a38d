"""Splits a model into two functions: its network, and everything from its decoding layers on."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_landmarks import layers
from keras_landmarks._export.rewrites import rewritten
from keras_landmarks._export.tracing import call_as_exported
from keras_landmarks._runtimes.keras_model import Specs
from keras_landmarks._runtimes.metadata import HANDED

Tensors = dict[str, tf.Tensor]
DECODING_LAYERS = (
    layers.BatchKeypointNMS,
    layers.YoloPoseNMS,
    layers.Unletterbox,
    layers.VoteAggregation2D,
    layers.VoteAggregation3D,
    layers.VoteDecode,
    layers.VoteInstances,
    layers.VotePeaks,
)


@dataclass(frozen=True)
class Part:
    call: Callable[[Mapping[str, tf.Tensor]], Tensors]
    specs: Specs


def split(model: keras.Model, specs: Specs) -> tuple[Part, Part | None]:
    """The decoder takes the network's outputs by name, and any input that only it needs.

    The cut is made in the traced graph, so the layers may lie in nested models and users' layers.
    """
    entries: list[tuple[str, tf.Tensor]] = []
    results: Tensors = {}

    def enter(layer: keras.Layer, call: Callable, *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(call).bind(*args, **kwargs)
        marked = []
        for path, value in keras.tree.flatten_with_path(bound.arguments):
            marked.append(tf.identity(value) if tf.is_tensor(value) else value)
            if tf.is_tensor(value):
                entries.append((str(path[-1]), marked[-1]))
        bound.arguments = keras.tree.pack_sequence_as(bound.arguments, marked)
        return call(*bound.args, **bound.kwargs)

    def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
        marked = rewritten(model, [(kind, "call", enter) for kind in DECODING_LAYERS])
        results.update(call_as_exported(marked, dict(zip(specs, tensors, strict=True))))
        return list(results.values())

    whole = tf.compat.v1.wrap_function(run, list(specs.values()))
    inputs = dict(zip(specs, whole.inputs, strict=False))
    ops = whole.graph.get_operations()
    decoding = _downstream(ops, (tensor for _, tensor in entries))
    decoded = {name: x for name, x in results.items() if x.op in decoding}
    in_network = _downstream(ops, inputs.values()) - decoding
    needed = _upstream(ops, decoded.values()) & decoding
    crossing = {x.ref(): x for op in ops if op in needed for x in op.inputs if x.op in in_network}

    labels = {marked.op.inputs[0].ref(): label for label, marked in reversed(entries)}
    known = {x.ref(): name for name, x in {**results, **inputs}.items()}
    handed: Tensors = {}
    for key, tensor in crossing.items():
        name = known.get(key) or _free_name(labels.get(key, HANDED), {*handed, *inputs, *results})
        handed[name] = tensor
    raw = {name: x for name, x in (handed | results).items() if name not in {*decoded, *inputs}}
    read = _upstream(ops, raw.values())
    network = _part(whole, {name: x for name, x in inputs.items() if x.op in read}, raw)
    return network, _part(whole, handed, decoded) if decoded else None


def _downstream(ops: list[tf.Operation], tensors: Iterable[tf.Tensor]) -> set[tf.Operation]:
    found = {tensor.op for tensor in tensors}
    for op in ops:
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found


def _upstream(ops: list[tf.Operation], tensors: Iterable[tf.Tensor]) -> set[tf.Operation]:
    found = {tensor.op for tensor in tensors}
    for op in reversed(ops):
        if op in found:
            found.update(tensor.op for tensor in op.inputs)
    return found


def _free_name(label: str, taken: set[str]) -> str:
    first = label if label == HANDED else f"{HANDED}_{label}"
    options = itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2)))
    return next(name for name in options if name not in taken)


def _part(whole: Any, inputs: Tensors, outputs: Tensors) -> Part:
    pruned = whole.prune(list(inputs.values()), list(outputs.values()))

    def call(given: Mapping[str, tf.Tensor]) -> Tensors:
        return dict(zip(outputs, pruned(*(given[name] for name in inputs)), strict=True))

    return Part(call, {name: tf.TensorSpec(x.shape, x.dtype) for name, x in inputs.items()})
