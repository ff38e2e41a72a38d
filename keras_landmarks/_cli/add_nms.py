"""The `add-nms` command."""

from pathlib import Path
from typing import Any

import click

from keras_landmarks._cli.echo import echo
from keras_landmarks._environment import import_tensorflow

FRACTION, COUNT = click.FloatRange(0, 1), click.IntRange(1)
UNIT = click.Choice(["pixels", "normalized"])


class Numbers(click.ParamType):
    name = "n,n,..."

    def __init__(self, kind: type) -> None:
        self.kind = click.types.convert_type(kind)

    def convert(self, value: str, param: Any, ctx: Any) -> list:
        parts = value.replace(",", " ").split() or [value]
        return [self.kind.convert(part, param, ctx) for part in parts]


@click.command("add-nms")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A .keras or .tflite file. Any other name becomes a SavedModel folder.",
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

    MODEL is a .keras file or a SavedModel. For a .tflite file, the output is a decoder to run
    after it. The layout of the raw output is read from the model where it can be.
    """
    import_tensorflow()
    from keras_landmarks._workflows.add_nms import add_nms
    from keras_landmarks._yolo.decoder import describe

    given = {name: value for name, value in options.items() if value is not None}
    echo(describe(add_nms(model, output=output, **given)))
    echo(f"Wrote {output}")
