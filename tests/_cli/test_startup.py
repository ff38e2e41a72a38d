import subprocess
import sys

WITHOUT_TENSORFLOW = """
import sys
import keras_landmarks.io
from keras_landmarks._cli import cli
for arguments in (["--help"], ["list"], *([name, "--help"] for name in cli.commands)):
    cli(arguments, standalone_mode=False)
from keras_landmarks._tasks.registry import TASKS
assert sorted(TASKS) == ["landmarks", "pixels", "pose"]
assert not {"tensorflow", "keras"} & set(sys.modules)
"""


def test_help_list_and_io_never_load_tensorflow():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TENSORFLOW], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert all(name in done.stdout for name in ("mouse_skull", "bee_pose", "nuclei"))
