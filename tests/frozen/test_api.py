"""What programs may rely on. api.txt holds one fact a line."""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import click
from pydantic import BaseModel

import keras_landmarks
from docs.build_api import public_members
from keras_landmarks._cli import cli, with_all_flags
from keras_landmarks._tasks.registry import TASKS

SNAPSHOT = Path(__file__).with_name("api.txt")


def signature_facts(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind >= parameter.KEYWORD_ONLY else f" at {position}"
        yield f"{name}({parameter.replace(annotation=parameter.empty)}){place}"


def class_facts(name, cls):
    if hasattr(cls, "call") and cls.call.__module__.startswith("keras_landmarks.layers"):
        yield from signature_facts(f"{name}.call", cls.call)
    for key in public_members(cls):
        if inspect.isroutine(getattr(cls, key)):
            yield from signature_facts(f"{name}.{key}", getattr(cls, key))
        else:
            yield f"{name}.{key}"


def python_facts():
    # `serving` is a plain module, which needs MLServer. The server's tests name its one class.
    found = pkgutil.iter_modules(keras_landmarks.__path__, "keras_landmarks.")
    spaces = [module.name for module in found if module.ispkg and "._" not in module.name]
    for namespace in ["keras_landmarks", *spaces]:
        module = importlib.import_module(namespace)
        for key in module.__all__:
            name, value = f"{namespace}.{key}", getattr(module, key)
            if not inspect.isclass(value):
                yield from signature_facts(name, value)
                result = vars(inspect.getmodule(value)).get(_result_name(value))
                if dataclasses.is_dataclass(result):
                    yield from (f"{name}().{field.name}" for field in dataclasses.fields(result))
            elif issubclass(value, Exception):
                yield f"{name} is a {value.__base__.__name__}"
            else:
                yield from signature_facts(name, value)
                yield from class_facts(name, value)


def _result_name(function):
    result = function.__annotations__.get("return")
    return getattr(result, "__name__", result)


def command_facts():
    for name, command in cli.commands.items():
        yield f"command {name}"
        for position, option in enumerate(with_all_flags(command).params):
            if isinstance(option, click.Argument):
                yield f"command {name} argument {position}" + " (required)" * option.required
                continue
            for flag in option.opts + option.secondary_opts:
                kind = "switch" if option.is_flag else "value"
                yield f"command {name} {flag} {kind}" + " (required)" * option.required
                yield from (
                    f"command {name} {flag} {x}" for x in getattr(option.type, "choices", ())
                )


def recipe_facts(prefix, table):
    for key, field in table.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
            yield from recipe_facts(f"{prefix}{key}.", field.annotation)
        else:
            yield prefix + key + " (required)" * field.is_required()


def present_facts():
    facts = {*python_facts(), *command_facts()}
    for name, task in TASKS.items():
        facts.update(recipe_facts(f"recipe {name} ", task.recipe_type))
    return facts


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(set(SNAPSHOT.read_text().splitlines()) - present_facts()) == []


def test_everything_public_is_in_the_snapshot():
    new = sorted(present_facts() - set(SNAPSHOT.read_text().splitlines()))
    assert not new, "To promise these, add them to api.txt:\n" + "\n".join(new)
