import click


def echo(text: object, *, err: bool = False) -> None:
    """`click.echo`, for text that may quote a user's file names and labels."""
    from keras_landmarks._progress import printable

    click.echo(printable(str(text)), err=err)
