"""Rewrites the configuration in a Keras 2 HDF5 file, so that Keras 3 builds the same model."""

import re
from collections.abc import Iterator
from typing import Any

import keras

from keras_landmarks._errors import InputError

#: {"class_name", "config"}, and in a functional model also "name" and "inbound_nodes".
Entry = dict[str, Any]

MODELS = ("Sequential", "Functional", "Model")
#: For each pattern of classes, the Keras 2 arguments that Keras 3 rejects. None affects results.
OBSOLETE = {
    r"(Depthwise|Separable)Conv\dD": "groups|kernel_regularizer|kernel_constraint",
    r"Conv\dDTranspose": "groups",
    r"SpatialDropout\dD": "noise_shape|trainable",
    r".*": r"\w+_initializer|rng_type|batch_input_shape|ragged",
}
#: For each TensorFlow operator: the layer for two tensors, and `Rescaling`'s arguments for a
#: number.
OPERATORS = {
    "__operators__.add": ("Add", lambda y: {"scale": 1.0, "offset": y}),
    "math.add": ("Add", lambda y: {"scale": 1.0, "offset": y}),
    "math.subtract": ("Subtract", lambda y: {"scale": 1.0, "offset": -y}),
    "math.multiply": ("Multiply", lambda y: {"scale": y, "offset": 0.0}),
    "math.truediv": (None, lambda y: {"scale": 1 / y, "offset": 0.0}),
}


def in_keras_3_terms(entry: Entry) -> Entry:
    if entry["class_name"].endswith("OpLambda"):
        entry = _operator_as_layer(entry)
    # Keras 3 reads an entry without "module" in the old way, and by its registered name.
    registered = entry.get("registered_name") or ""
    kind = registered if ">" in registered else entry["class_name"]
    # Before Keras 2.2, the configuration of a Sequential was the list of its layers.
    old = entry["config"]
    config: dict[str, Any] = {"layers": old} if isinstance(old, list) else dict(old)
    if "name" in config:
        config["name"] = config["name"].replace("/", "_")
    if isinstance(config.get("dtype"), dict):
        config["dtype"] = config["dtype"]["config"]["name"]
    config = _model(kind, config) if kind in MODELS else _layer(kind, config)
    wiring: Entry = {key: entry[key] for key in ("name", "inbound_nodes") if key in entry}
    return {"class_name": kind, "config": config, **wiring}


def _layer(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    if kind == "InputLayer":
        # A Sequential without an Input stored the size of the first batch that it saw.
        config["batch_shape"] = [None, *config["batch_input_shape"][1:]]
    if kind == "LeakyReLU":
        config["negative_slope"] = config.pop("alpha")
    if not hasattr(keras.layers, kind):
        return config
    obsolete = "|".join(keys for kinds, keys in OBSOLETE.items() if re.fullmatch(kinds, kind))
    return {key: value for key, value in config.items() if not re.fullmatch(obsolete, key)}


def _model(kind: str, config: dict[str, Any]) -> dict[str, Any]:
    # Keras 3 would pass it on and unfreeze layers, whose weights are stored in another order.
    if config.get("trainable"):
        del config["trainable"]
    layers = config["layers"]
    first = layers[0]["config"]
    if layers[0]["class_name"] != "InputLayer" and "batch_input_shape" in first:
        given = {"batch_input_shape": first["batch_input_shape"], "dtype": first.get("dtype")}
        layers = [{"class_name": "InputLayer", "config": given}, *layers]
    config["layers"] = [in_keras_3_terms(layer) for layer in layers]
    if kind != "Sequential":
        _count_calls_from_zero(config)
        for key in ("input_layers", "output_layers"):
            # Keras 2 took and gave a list of one tensor as that tensor.
            if isinstance(config[key], list) and len(config[key]) == 1:
                config[key] = config[key][0]
    return config


def _count_calls_from_zero(config: dict[str, Any]) -> None:
    """Renumbers calls, because Keras 2 counted building a nested model as its first call."""
    inner = list(_references([layer["inbound_nodes"] for layer in config["layers"]]))
    outputs = list(_references(config["output_layers"]))
    for layer in config["layers"]:
        uses = [x for x in inner + outputs if x[0] == layer["name"]]
        if layer["class_name"] in MODELS and uses:
            first = min(use[1] for use in uses)
            for use in uses:
                # Among the outputs, Keras 3 still counts a functional model's calls from one.
                from_one = layer["class_name"] != "Sequential" and any(use is x for x in outputs)
                use[1] += from_one - first


def _references(wiring: Any) -> Iterator[list]:
    """Yields each [layer name, call index, output index, ...] in `wiring`, at any depth."""
    if isinstance(wiring, list) and len(wiring) > 2 and isinstance(wiring[0], str):
        yield wiring
    elif isinstance(wiring, list | tuple | dict):
        for part in wiring.values() if isinstance(wiring, dict) else wiring:
            yield from _references(part)


def _operator_as_layer(entry: Entry) -> Entry:
    """Replaces an operator between layers, such as `x / 255` or `x + shortcut`, with a layer."""
    config, (call, *others) = entry["config"], entry["inbound_nodes"]
    if config["function"] in OPERATORS and not others and call[0] != "_CONSTANT_VALUE":
        merge, rescaling = OPERATORS[config["function"]]
        x, y, name = call[:3], call[3].get("y"), {"name": config["name"]}
        if isinstance(y, int | float):
            layer = {"class_name": "Rescaling", "config": name | rescaling(y)}
            return {"name": entry["name"], "inbound_nodes": [[x]], **layer}
        if merge and next(_references(y), None) is y:
            layer = {"class_name": merge, "config": name}
            return {"name": entry["name"], "inbound_nodes": [[x, y]], **layer}
    raise InputError(f"its step {entry['name']!r} is a TensorFlow function, and no layer.")
