"""Kills `train` at random moments, reads what it left, and resumes it. Linux only.

    python -m benchmarks.training_kills [--kills 10] [TASK...]

The kills take turns between start-up, training and the final writing. Moments are drawn in the
process's CPU time, so a busy machine does not move them.
"""

import argparse
import csv
import io
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

from tests.tiny_runs import NETWORKS, weight_difference, write_task

STEPS = 100
READERS: dict[str, Callable[[bytes], bool]] = {
    ".toml": lambda content: "task" in tomllib.loads(content.decode()),
    ".json": lambda content: "metrics" in json.loads(content),
    ".csv": lambda content: all(
        all(row.values()) for row in csv.DictReader(io.StringIO(content.decode()))
    ),
    ".html": lambda content: content.strip().endswith(b"</html>"),
    ".npz": lambda content: zipfile.ZipFile(io.BytesIO(content)).testzip() is None,
}
READERS[".keras"] = READERS[".npz"]


def validated(run: Path, step: object = "") -> bool:
    history = run / "history.csv"
    return history.exists() and f"\n{step}" in history.read_text()


# Each phase, and how to tell that it has begun.
PHASES: dict[str, Callable[[Path], bool]] = {
    "start-up": lambda run: True,
    "training": validated,
    "final writing": lambda run: validated(run, f"{STEPS},"),
}


class Training:
    def __init__(self, recipe: Path, run: Path, *options: str) -> None:
        command = [sys.executable, "-m", "keras_landmarks", "train", recipe, "--output", run]
        variables = os.environ | {"TMPDIR": str(run.parent / "temporary")}
        self.process = subprocess.Popen([*command, *options], env=variables)
        self.run, self.seconds = run, 0.0

    def wait_until(self, condition: Callable[[Path], bool]) -> float:
        """Or until the end. Gives the CPU seconds so far."""
        while self.process.poll() is None and not condition(self.run):
            fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
            self.seconds = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
            time.sleep(0.01)
        return self.seconds

    def kill_after(self, begun: Callable[[Path], bool], seconds: float) -> bool:
        """False if it finished first."""
        moment = self.wait_until(begun) + seconds
        self.wait_until(lambda _: self.seconds >= moment)
        self.process.kill()
        return self.process.wait() != 0


def is_readable(file: Path) -> bool:
    try:
        return READERS[file.suffix](file.read_bytes())
    except (ValueError, zipfile.BadZipFile):
        return False


def measure(task: str, folder: Path, kills: int) -> None:
    (folder / "temporary").mkdir()
    recipe, rng = write_task(folder, task, STEPS), random.Random(0)
    whole = Training(recipe, folder / "whole")
    ends = [
        *map(whole.wait_until, PHASES.values()),
        whole.wait_until(lambda run: (run / "metrics.json").exists()),
    ]
    whole.process.wait()
    for kill in range(kills):
        index, run = kill % len(PHASES), folder / f"killed-{kill}"
        phase, begun = list(PHASES.items())[index]
        killed = Training(recipe, run)
        if not killed.kill_after(begun, rng.uniform(0, ends[index + 1] - ends[index])):
            phase = "too late"
        unreadable = sum(not is_readable(file) for file in run.glob("[!.]*"))
        status = Training(recipe, run, "--resume").process.wait()
        finished = status == 0 and (run / "metrics.json").exists()
        # TensorFlow's own "__autograph" snippets, of a few kB, outlive any kill.
        temporary = [path for path in (folder / "temporary").rglob("[!_]*") if path.is_file()]
        left = len([*run.glob(".*"), *temporary])
        apart = weight_difference(run, whole.run)
        cells = [task, phase, f"{killed.seconds:.1f}", unreadable, finished, left, f"{apart:.1e}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--kills", type=int, default=10)
    options = parser.parse_args()
    print(
        "| task | killed in | at CPU second | unreadable files | resume finished | files left over "
        "| weights against an unbroken run |\n" + "|---" * 7 + "|"
    )
    for task in options.tasks:
        with tempfile.TemporaryDirectory() as name:
            measure(task, Path(name), options.kills)


if __name__ == "__main__":
    main()
