"""Times `predict` on one input as a whole command, beside `python -c "import keras"`.

    python benchmarks/first_answer.py ../shared/data WORK

The exports go into WORK, where `exports.py` also finds them. The cache starts empty.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

INPUTS = {
    "mouse_skull": "mouse_skull/val/*.nii.gz",
    "bee_pose": "bee_pose/images/val/*",
    "nuclei": "nuclei/val/images/*",
    "nuclei_instances": "nuclei/val/images/*",
}
COMMAND = ["-m", "keras_landmarks"]


def seconds(*arguments: str | Path) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def predicting(model: str | Path, source: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(*COMMAND, "predict", model, source, "--output", folder)


def measure(name: str, source: Path, work: Path, rounds: int) -> None:
    exports = {"tflite": work / f"{name}_tflite.tflite", "onnx": work / f"{name}.onnx"}
    for form, path in exports.items():
        if not path.exists():
            taken = seconds(*COMMAND, "export", name, "--format", form, "--output", path)
            print(f"Exporting {name} as {form} took {taken:.0f} s.", file=sys.stderr)
    first = predicting(name, source)
    times = [
        [seconds("-c", "import keras"), *(predicting(x, source) for x in (name, *exports.values()))]
        for _ in range(rounds)
    ]
    importing, *later = map(statistics.median, zip(*times, strict=True))
    cells = " | ".join(f"{taken:.1f} ({taken / importing:.2f})" for taken in (first, *later))
    print(f"| `{name}` | {importing:.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", choices=INPUTS, default=INPUTS)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print("| model | import keras | first time | later | TFLite | ONNX |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for model in given.models:
            measure(model, min(given.data.glob(INPUTS[model])), given.work, given.rounds)
