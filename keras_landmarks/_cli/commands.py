"""The commands that every task shares."""

import tomllib
from pathlib import Path
from typing import Any

import click

import keras_landmarks
from keras_landmarks._cli.echo import echo
from keras_landmarks._files import free_path

PATH = click.Path(path_type=Path)
task_option = click.option("--task", help="Only for a folder that holds data of several tasks.")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"expected TABLE.KEY=VALUE, got {text!r}", param_hint="--set")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()  # a word without its quotes


@click.command("list")
def list_zoo() -> None:
    """Show the zoo."""
    from keras_landmarks._workflows import zoo

    for entry in zoo.list_zoo():
        measure, value = next(iter(entry.metrics.items()))
        size = f"{entry.megabytes:.1f} MB"
        echo(f"{entry.name:13}{entry.task:11}{size:>7}   {measure} {value:.3f} on val")


@click.command()
@click.argument("data", type=PATH)
@task_option
def check(data: Path, **options: Any) -> None:
    """Say what is wrong with a data set, before training."""
    findings = keras_landmarks.check(data, **_given(options))
    for finding in findings:
        echo(finding)
    errors = sum(finding.severity == "error" for finding in findings)
    echo(f"{data}: errors {errors}, warnings {len(findings) - errors}.")
    if errors:
        raise SystemExit(1)


@click.command()
@click.argument("source", metavar="[RECIPE | DATA]", type=PATH, required=False)
@click.option("--output", type=PATH, help="The run folder. By default a new one under runs/.")
@click.option("--minutes", type=float, help="Fit the whole run into this time.")
@click.option("--resume", is_flag=True, help="Go on with the unfinished run in --output.")
@click.option("--from", "start", metavar="MODEL", help="Fine-tune this model.")
@click.option("--set", "settings", metavar="TABLE.KEY=VALUE", multiple=True, help="A recipe value.")
@task_option
def train(settings: tuple[str, ...], **options: Any) -> None:
    """Train a model. With no argument, run the demo on phantoms."""
    keras_landmarks.train(settings=dict(map(_setting, settings)), **_given(options))


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@click.option("--output", type=PATH, required=True, help="The folder for the results.")
def predict(**options: Any) -> None:
    """Run a model on files and folders."""
    keras_landmarks.predict(**_given(options))


@click.command()
@click.argument("model")
@click.argument("data", type=PATH)
@click.option("--output", type=PATH, help="The report's folder. By default a new one under runs/.")
@click.option(
    "--include-trained",
    is_flag=True,
    default=None,
    help="Also score the examples that the model was trained on.",
)
def evaluate(output: Path | None, **options: Any) -> None:
    """Score a model on labelled data."""
    from keras_landmarks._reports.page import format_value

    output = output or free_path(Path("runs") / "evaluation")
    for name, value in keras_landmarks.evaluate(output=output, **_given(options)).items():
        echo(f"{name:20} {format_value(value)}")
    echo(f"See {output / 'report.html'}", err=True)


ALL = [list_zoo, check, train, predict, evaluate]
