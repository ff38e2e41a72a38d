"""The `export` command."""

from pathlib import Path
from typing import Any

import click

import keras_landmarks
from keras_landmarks._cli.commands import PATH
from keras_landmarks._cli.densify import input_range_option
from keras_landmarks._cli.echo import echo


@click.command()
@click.argument("model")
@click.option("--output", type=PATH, required=True, help="A new folder, or a new .tflite file.")
@click.option(
    "--quantize",
    type=click.Choice(["float16", "int8"]),
    help="TFLite: a half or a third of the size. int8 needs --data.",
)
@click.option(
    "--data",
    type=PATH,
    help="To compare on, and to calibrate int8: a data set, images or scans, or a .npy or .npz.",
)
@click.option("--input-shape", metavar="[D,]H,W", help="Fix the input's size, for a batch of one.")
@input_range_option
@click.option(
    "--static",
    is_flag=True,
    help="TFLite, for GPU delegates: a network of static tensors, and NAME.decoder.tflite.",
)
@click.option(
    "--next-version",
    is_flag=True,
    help="Write a SavedModel as the next numbered folder inside --output, for a model server.",
)
def export(data: Path | None, **options: Any) -> None:
    """Write a SavedModel or TFLite file, and check it against Keras."""
    given = {name: value for name, value in options.items() if value is not None}
    done = keras_landmarks.export(data=data, **given)
    for file in filter(None, [done, done.decoder]):
        echo(f"Wrote {file.path}: {file.megabytes:.2f} MB")
        width = max(map(len, [*file.inputs, *file.outputs]))
        for kind, tensors in [("input", file.inputs), ("output", file.outputs)]:
            for index, (name, description) in enumerate(tensors.items()):
                echo(f"  {kind:6} {index}  {name:{width}}  {description}")
    echo(f"Signatures: {', '.join(done.signatures)}")
    echo(f"On {data or 'generated input'}, beside Keras:")
    figures = {"latency (ms)": f"{done.milliseconds:.1f}"}
    figures |= {label: f"{value:.3g}" for label, value in done.drift.items()}
    if not done.drift:
        figures["largest difference"] = f"{done.difference:.1e}"
    width = max(map(len, figures))
    for label, figure in figures.items():
        echo(f"  {label:{width}}  {figure}")
