"""The command line. Each command imports its workflow when it runs, so `--help` is instant."""

import copy
import io
import os
import sys
import warnings
from typing import Any

import click

from keras_landmarks._cli.commands import ALL, echo
from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._errors import InputError

INTERRUPTED = 130


def with_all_flags(command: click.Command) -> click.Command:
    """Returns a copy of the command with the flags that the tasks and export formats add."""
    # The tasks take half a second to import, so this is done only for the command that runs.
    from keras_landmarks._export.formats import FORMATS
    from keras_landmarks._tasks.registry import TASKS

    flags = {
        key: click.Option(
            [f"--{key.replace('_', '-')}"],
            help=field.description,
            is_flag=field.annotation == bool | None,
            default=None,
        )
        for task in TASKS.values()
        for key, field in task.data_type.model_fields.items()
        if command.name in (field.json_schema_extra or {}).get("commands", ())
    }
    if command.name == "export":
        flags["format"] = click.Option(["--format"], type=click.Choice([*FORMATS]), required=True)
    complete = copy.copy(command)
    complete.params = [*command.params, *flags.values()]
    return complete


class _Commands(click.Group):
    def resolve_command(self, context: click.Context, arguments: list[str]) -> Any:
        name, command, rest = super().resolve_command(context, arguments)
        return name, command and with_all_flags(command), rest

    def invoke(self, context: click.Context) -> Any:
        from keras_landmarks._progress import printable

        prepare_tensorflow()
        if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") != "tensorflow":
            echo(f"The commands run on TensorFlow, and not on {backend}.", err=True)
        os.environ["KERAS_BACKEND"] = "tensorflow"
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that the terminal's encoding lacks must not end a command that has succeeded.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: echo(f"warning: {message}", err=True)
                return super().invoke(context)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error
        except KeyboardInterrupt as interrupt:
            echo(f"Interrupted. {interrupt}", err=True)
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, commands=ALL, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="keras-landmarks")
def cli() -> None:
    """Find landmarks in scans, meshes and photographs, poses in video, and objects in images.

    MODEL is a zoo name, a run folder, a .keras file or an export.
    """
