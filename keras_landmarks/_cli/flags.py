"""The flags that come from the tasks and the export formats, whichever those are."""

import copy

import click


def with_all_flags(command: click.Command) -> click.Command:
    """The tasks take half a second to import, so this is done only for the command that runs."""
    from keras_landmarks._export.formats import FORMATS
    from keras_landmarks._tasks.registry import TASKS

    flags = {
        key: click.Option([f"--{key.replace('_', '-')}"], help=field.description)
        for task in TASKS.values()
        for key, field in task.data_type.model_fields.items()
        if command.name in (field.json_schema_extra or {}).get("commands", ())
    }
    if command.name == "export":
        flags["format"] = click.Option(["--format"], type=click.Choice([*FORMATS]), required=True)
    complete = copy.copy(command)
    complete.params = [*command.params, *flags.values()]
    return complete
