"""Lets TensorFlow's own file code work in any folder, and fail as Python's does."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tensorflow as tf

CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


@contextmanager
def for_tensorflow(folder: Path) -> Iterator[str]:
    """Yields a safe name for an existing folder. TensorFlow reads paths as UTF-8 glob patterns."""
    with ExitStack() as stack:
        name = folder.absolute().as_posix()
        if re.search(r"[][*?\\]", name) or os.fsencode(name) != name.encode(errors="replace"):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "saved_model"
            link.symlink_to(name, target_is_directory=True)
            name = str(link)
        try:
            yield name
        except tf.errors.OpError as error:
            # Only the message tells a full disk from a lack of memory: the error class is the same.
            for number in CANNOT_WRITE:
                if os.strerror(number) in error.message:
                    raise OSError(number, os.strerror(number), str(folder)) from error
            raise
