"""Each command's arguments and printed output. The work is done in `_workflows`."""

import tomllib
from pathlib import Path
from typing import Any

import click

import keras_landmarks
from keras_landmarks._environment import import_keras
from keras_landmarks._files import free_path

PATH = click.Path(path_type=Path)
FRACTION, COUNT = click.FloatRange(0, 1), click.IntRange(1)
UNIT = click.Choice(["pixels", "normalized"])
task_option = click.option("--task", help="Only for a folder that holds data of several tasks.")
settings_option = click.option(
    "--set", "settings", metavar="TABLE.KEY=VALUE", multiple=True, help="A recipe value."
)
input_range_option = click.option(
    "--input-range",
    metavar="LOW,HIGH",
    help="What a model of floats expects for black and white, such as 0,1. It stays with it.",
)


class Numbers(click.ParamType):
    name = "n,n,..."

    def __init__(self, kind: type) -> None:
        self.kind = click.types.convert_type(kind)

    def convert(self, value: str, param: Any, ctx: Any) -> list:
        parts = value.replace(",", " ").split() or [value]
        return [self.kind.convert(part, param, ctx) for part in parts]


def echo(text: object, *, err: bool = False) -> None:
    """Like `click.echo`, but safe for text that quotes a user's file names and labels."""
    from keras_landmarks._progress import printable

    click.echo(printable(str(text)), err=err)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _sizes(text: str) -> int | list[int]:
    sizes = [int(size) for size in text.split(",")]
    return sizes[0] if len(sizes) == 1 else sizes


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
    from keras_landmarks._workflows.zoo import describe_zoo

    for line in describe_zoo():
        echo(line)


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
@settings_option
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
    """Score a model on labelled data. MODEL may also be a second rater's folder of points."""
    output = output or free_path(Path("runs") / "evaluation")
    _show_scores(keras_landmarks.evaluate(output=output, **_given(options)), output)


@click.command("cross-validate")
@click.argument("data", type=PATH)
@click.option("--output", type=PATH, required=True, help="A new folder, or one to go on with.")
@click.option("--folds", type=int, default=5, show_default=True, help="How many models to train.")
@click.option("--minutes", type=float, help="The time for each fold.")
@settings_option
@task_option
def cross_validate(settings: tuple[str, ...], output: Path, **options: Any) -> None:
    """Score every example by a model that never saw it."""
    options["settings"] = dict(map(_setting, settings))
    _show_scores(keras_landmarks.cross_validate(output=output, **_given(options)), output)


def _show_scores(scores: dict[str, float], output: Path) -> None:
    from keras_landmarks._reports.page import format_value

    for name, value in scores.items():
        echo(f"{name:20} {format_value(value)}")
    echo(f"See {output / 'report.html'}", err=True)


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
    """Write a SavedModel, a TFLite file or an ONNX file, and check it against Keras."""
    done = keras_landmarks.export(data=data, **_given(options))
    for file in filter(None, [done, done.decoder]):
        echo(f"Wrote {file.path}: {file.megabytes:.2f} MB")
        width = max(map(len, [*file.inputs, *file.outputs]))
        for kind, tensors in [("input", file.inputs), ("output", file.outputs)]:
            for index, (name, description) in enumerate(tensors.items()):
                echo(f"  {kind:6} {index}  {name:{width}}  {description}")
    if done.signatures:
        echo(f"Signatures: {', '.join(done.signatures)}")
    echo(f"On {data or 'generated input'}, beside Keras:")
    figures = {"latency (ms)": f"{done.milliseconds:.1f}"}
    figures |= {label: f"{value:.3g}" for label, value in done.drift.items()}
    if not done.drift:
        figures["largest difference"] = f"{done.difference:.1e}"
    width = max(map(len, figures))
    for label, figure in figures.items():
        echo(f"  {label:{width}}  {figure}")


@click.command("add-nms")
@click.argument("model", type=PATH)
@click.option(
    "--output",
    required=True,
    type=PATH,
    help="A .keras, .onnx or .tflite file. Any other name becomes a SavedModel folder.",
)
@click.option("--letterbox", is_flag=True, help="Take images of any size; answer in their pixels.")
@click.option("--threshold-inputs", is_flag=True, help="Take both thresholds with each call.")
@click.option("--iou-threshold", type=FRACTION, help="Drop at a greater overlap.  [default: 0.45]")
@click.option("--score-threshold", type=FRACTION, help="Need a greater score.  [default: 0.25]")
@click.option("--max-detections", type=COUNT, help="In each image.  [default: 300]")
@click.option("--class-agnostic", is_flag=True, help="Let classes suppress each other.")
@click.option("--classes", type=Numbers(int), help="Keep only these classes.")
@click.option("--metric", type=click.Choice(["iou", "oks"]), help="[default: iou]")
@click.option("--sigmas", type=Numbers(float), help="For oks, one for each keypoint.")
@click.option("--num-keypoints", type=COUNT, help="Unless the export states it, or it is 17.")
@click.option("--num-classes", type=COUNT, help="The network's number of classes.")
@click.option("--objectness/--no-objectness", default=None, help="YOLOv5 and v7 have it.")
@click.option(
    "--channels-first/--channels-last",
    default=None,
    help="(B, channels, anchors) or (B, anchors, channels).",
)
@click.option("--keypoint-values", type=click.IntRange(2, 3), help="2 if there is no confidence.")
@click.option("--coordinates", type=UNIT, help="Of the network.")
@click.option("--keypoint-coordinates", type=UNIT, help="If they differ from the boxes'.")
@click.option("--raw-output", metavar="NAME", help="The output to decode, if there are several.")
@click.option("--input-shape", type=Numbers(int), metavar="H,W", help="If the network's is free.")
@click.option(
    "--pixel-max",
    type=click.FloatRange(0, min_open=True),
    help="With --letterbox, the network's value for white: 1 or 255.",
)
def add_nms(model: Path, output: Path, **options: Any) -> None:
    """Make a raw YOLO-pose network return detections.

    MODEL is a .keras or .onnx file, or a SavedModel. For a .tflite file, the output is a decoder to
    run after it. The layout of the raw output is read from the model where it can be.
    """
    import_keras()
    from keras_landmarks._yolo.decoder import describe

    echo(describe(keras_landmarks.add_nms(model, output=output, **_given(options))))
    echo(f"Wrote {output}")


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
    keras_landmarks.densify(model, output, **options)
    echo(f"Wrote {output}")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--output", required=True, type=PATH, help="A new .csv or .tps file.")
@click.option(
    "--coordinate-system",
    type=click.Choice(["LPS", "RAS"], case_sensitive=False),
    help="For points files that do not state their own.",
)
@click.option(
    "--details", is_flag=True, help="Add each point's radius, and whether it was corrected."
)
def table(folder: Path, output: Path, **options: Any) -> None:
    """Gather a folder of points files into one CSV, or TPS for geomorph."""
    keras_landmarks.table(folder, output, **options)


@click.command()
@click.argument("poses", metavar="POSES.slp", type=PATH)
@click.option("--output", required=True, type=PATH, help="A new .slp or .csv file.")
@click.option("--count", type=click.IntRange(0), help="How many animals there are.")
def track(**options: Any) -> None:
    """Give identities to the poses in a SLEAP file."""
    keras_landmarks.track(**options)


ALL = [list_zoo, check, train, predict, evaluate, cross_validate, track]
ALL += [export, add_nms, densify, table]
