"""The states in which a kill can leave a folder, without a process to kill."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def before_each_rename(folder):
    """Yields a list that gains (the name about to be replaced, a copy of `folder` just then)."""
    copies, replace, link = [], Path.replace, Path.hardlink_to

    def copy_before(target):
        if Path(target).parent == folder:
            copy = shutil.copytree(folder, folder.with_name(f"{folder.name}-{len(copies)}"))
            copies.append((Path(target).name, copy))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", lambda old, new: copy_before(new) or replace(old, new))
        patch.setattr(Path, "hardlink_to", lambda new, old: copy_before(new) or link(new, old))
        yield copies
