"""The entry point of the `keras-landmarks` command."""

import sys
from collections.abc import Sequence

from keras_landmarks._environment import require_tensorflow
from keras_landmarks._errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        from keras_landmarks._cli import cli
    except ModuleNotFoundError:
        # An installation for JAX or PyTorch alone lacks the command line's own libraries too.
        try:
            require_tensorflow("The command line")
        except InputError as error:
            sys.exit(f"Error: {error}")
        raise
    cli(arguments, prog_name="keras-landmarks")


if __name__ == "__main__":
    main()
