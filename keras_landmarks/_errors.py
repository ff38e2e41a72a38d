"""The one exception that stands for a user's mistake."""


class InputError(ValueError):
    """Something the user can put right. Its message names the file and the cause.

    The command line prints the message alone, without a traceback.
    """


def refuse_newer(stored: object, known: int, what: object) -> None:
    """Every file of ours carries a format number. A higher one than `known` must not be misread."""
    if not isinstance(stored, int) or stored > known:
        raise InputError(
            f"{what} has format {stored!r}, and this keras-landmarks reads formats up to {known}. "
            "Upgrade it to use what a newer one wrote."
        )
