"""Builds docs/api.md from the docstrings: `python docs/build_api.py`. A test keeps it current."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

from keras_landmarks._environment import prepare_tensorflow

PAGE = Path(__file__).with_name("api.md")
NAMESPACES = ["", ".layers", ".models", ".losses", ".metrics", ".data", ".io"]
#: Besides Keras's own and the constructors' fields. Other members are the package's own business.
MEMBERS = ["backbone", "coarse", "decoder", "fine", "labelled", "metadata", "network"]
MEMBERS += ["patch_model", "with_options"]
INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_api.py`. The examples assume `import keras`,
`import numpy as np` and the public names, and the tests run them. Layers and models also take
Keras's own keywords, such as `name`. See [conventions.md](conventions.md) for axes and units,
and [serving.md](serving.md#mlserver) for `keras_landmarks.serving.MLServerRuntime`.
"""


def build() -> str:
    contents, entries = [], []
    for suffix in NAMESPACES:
        module = importlib.import_module(f"keras_landmarks{suffix}")
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in module.__all__)
        contents.append(f"| `{module.__name__}` | {links} |")
        entries.append(f"## {module.__name__}")
        entries += [entry(name, getattr(module, name)) for name in module.__all__]
    table = "\n".join(["| namespace | names |", "|---|---|", *contents])
    return "\n\n".join([INTRODUCTION.strip(), table, *entries]) + "\n"


def entry(name: str, value: Any) -> str:
    parts = [f"### {name}"]
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        parts.append(f"```python\n{call(name, value)}\n```")
    parts.append(markdown(inspect.cleandoc(value.__doc__)))
    if members := public_members(value):
        parts.append("Members: " + ", ".join(f"`{member}`" for member in members) + ".")
    return "\n\n".join(parts)


def public_members(value: Any) -> list[str]:
    return [name for name in MEMBERS if inspect.isclass(value) and hasattr(value, name)]


def call(name: str, value: Any) -> str:
    parameters = inspect.signature(value).parameters.values()
    bare = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")


def markdown(docstring: str) -> str:
    """Prose stays as it is. A `Heading:` and its indented lines become a list or a code block."""

    def section(match: re.Match) -> str:
        heading, body = match[1], textwrap.dedent(match[2]).strip("\n")
        if heading.startswith("Example"):
            return f"```pycon\n{body}\n```\n\n"
        if heading != "Args":
            return f"**{heading}**\n\n```text\n{body}\n```\n\n"
        items = re.sub(r"(?m)^([^\s:][^:\n]*):", r"- `\1`:", body)
        return re.sub(r"(?m)^ +", "  ", items) + "\n\n"

    return re.sub(r"(?m)^(\w+(?: \w+)?):\n((?:(?:    .*)?\n)+)", section, docstring + "\n").strip()


if __name__ == "__main__":
    prepare_tensorflow()
    PAGE.write_text(build(), encoding="utf-8")
