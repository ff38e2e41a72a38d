"""`train` on two worker processes, and on two logical CPU devices, against one process.

    python -m benchmarks.training_workers [TASK...]

It moves itself into a network of its own (`unshare -n`), with only loopback up.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import private_network
from tests.tiny_runs import NETWORKS, weight_difference, write_task

ON_TWO_DEVICES = """
import tensorflow as tf
from keras_landmarks.__main__ import main
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
main()
"""


def start(recipe: Path, run: Path, *program: str, **variables: str) -> subprocess.Popen:
    program = program or ("-m", "keras_landmarks")
    command = [sys.executable, *program, "train", recipe, "--output", run]
    return subprocess.Popen(command, env=os.environ | variables)


def main(tasks: list[str]) -> None:
    print("| task | largest weight difference: two workers | two devices |\n|---|---|---|")
    for task in tasks:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            recipe = write_task(folder, task)
            processes = [
                start(recipe, folder / "alone"),
                start(recipe, folder / "devices", "-c", ON_TWO_DEVICES),
                start(recipe, folder / "chief", TF_CONFIG=private_network.tf_config(0)),
                start(recipe, folder / "second", TF_CONFIG=private_network.tf_config(1)),
            ]
            statuses = [process.wait() for process in processes]
            if any(statuses) or (folder / "second").exists():
                raise SystemExit(f"{task}: a process failed, or the second worker wrote a run")
            apart = [
                weight_difference(folder / "alone", folder / run) for run in ("chief", "devices")
            ]
            print(f"| {task} | {apart[0]:.1e} | {apart[1]:.1e} |", flush=True)


if __name__ == "__main__":
    if "--inside" not in sys.argv:
        again = [sys.executable, "-m", "benchmarks.training_workers", "--inside", *sys.argv[1:]]
        sys.exit(subprocess.run([*private_network.PREFIX, *again]).returncode)
    main(sys.argv[2:] or list(NETWORKS))
