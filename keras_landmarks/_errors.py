"""The exceptions that stand for a user's mistake."""


class InputError(ValueError):
    """Something the user can put right. Its message names the file and the cause.

    The command line prints the message alone, without a traceback.
    """


class NeedsTensorFlowError(InputError, ImportError):
    """A part that only TensorFlow can run was asked for under another backend."""


def refuse_newer(stored: object, known: int, what: object) -> None:
    """Raises if a file's format number is above `known`, so that the file is never misread."""
    if not isinstance(stored, int) or stored > known:
        raise InputError(
            f"{what} has format {stored!r}, and this keras-landmarks reads formats up to {known}. "
            "Upgrade it to use what a newer one wrote."
        )
