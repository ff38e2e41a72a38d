"""The `export` command."""

from pathlib import Path
from typing import Any

import click

import keras_landmarks


@click.command()
@click.argument("model")
@click.option("--format", type=click.Choice(["saved_model", "tflite"]), required=True)
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    help="A new folder, or a new .tflite file.",
)
def export(**options: Any) -> None:
    """Write a SavedModel or TFLite file, and check it against Keras."""
    done = keras_landmarks.export(**options)
    for kind, tensors in [("input", done.inputs), ("output", done.outputs)]:
        for name, description in tensors.items():
            click.echo(f"{kind:7}{name:16}{description}")
    click.echo(
        f"Wrote {done.path}: {done.megabytes:.1f} MB. On a generated input it took "
        f"{done.milliseconds:.0f} ms, and differed from Keras by at most {done.difference:.1e}."
    )
