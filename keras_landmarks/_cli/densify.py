from pathlib import Path
from typing import Any

import click

from keras_landmarks._cli.echo import echo

input_range_option = click.option(
    "--input-range",
    metavar="LOW,HIGH",
    help="What a model of floats expects for black and white, such as 0,1. It stays with it.",
)


def _sizes(text: str) -> int | list[int]:
    sizes = [int(size) for size in text.split(",")]
    return sizes[0] if len(sizes) == 1 else sizes


@click.command()
@click.argument("model")
@click.option("--output", required=True, type=Path, metavar="PATH", help="A new .keras file.")
@click.option(
    "--padding",
    type=click.Choice(["same", "valid"]),
    default="same",
    show_default=True,
    help="With same, every pixel gets an answer. With valid, those whose patch is in the image.",
)
@click.option(
    "--patch-size",
    type=_sizes,
    metavar="N|H,W",
    help="If the classifier takes patches of any size.",
)
@click.option(
    "--sliding-window", is_flag=True, help="Run patch by patch: slow, but exact for any classifier."
)
@input_range_option
def densify(model: str, output: Path, **options: Any) -> None:
    """Turn a patch classifier into an exact per-pixel model."""
    from keras_landmarks._workflows.densify import densify as workflow

    workflow(model, output, **options)
    echo(f"Wrote {output}")
