"""The first call after `load(warm_up=True)` against the steady time, on a real input.

    python benchmarks/warm_up.py ../shared/data

Each row is a new process, so that nothing has run before its first call.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from keras_landmarks._environment import prepare_tensorflow

MODELS = ["mouse_skull", "bee_pose", "nuclei"]
CALLS = {
    "model(x)": lambda model, inputs: model(inputs),
    "predict": lambda model, inputs: model.predict(inputs, verbose=0),
    "predict_on_batch": lambda model, inputs: model.predict_on_batch(inputs),
}
STEADY_CALLS = 5


def real_input(name: str, data: Path) -> Any:
    from keras_landmarks.io import read_scan
    from keras_landmarks.io.images.read import read_rgb

    if name == "mouse_skull":
        scan = read_scan(min((data / name / "val").glob("*.nii.gz")))
        return {"images": scan.array[None, ..., None], "affine": scan.affine[None]}
    if name == "bee_pose":
        return read_rgb(min((data / name / "images" / "val").iterdir()))[None]
    return read_rgb(min((data / name / "val" / "images").iterdir()))[None]


def measure(name: str, call: str, options: argparse.Namespace) -> None:
    prepare_tensorflow()
    import keras_landmarks
    import keras_landmarks.models

    clock = time.process_time if options.cpu_time else time.perf_counter
    inputs = real_input(name, options.data)
    marks = [clock()]
    model = keras_landmarks.load(name, warm_up=not options.cold)
    for _ in range(1 + STEADY_CALLS):
        marks.append(clock())
        CALLS[call](model, inputs)
    load, first, *rest = (b - a for a, b in zip(marks, [*marks[1:], clock()], strict=True))
    steady = statistics.median(rest)
    cells = [f"{load:.1f}", f"{first * 1000:.0f}", f"{steady * 1000:.0f}", f"{first / steady:.2f}"]
    print(f"| `{name}` | `{call}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--cold", action="store_true", help="load without warming up")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--row", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        return measure(*options.row, options)
    print("| model | call | load (s) | first (ms) | steady (ms) | ratio |")
    print("|---|---|---|---|---|---|", flush=True)
    for name in options.models:
        for call in options.calls:
            subprocess.run([sys.executable, *sys.argv, "--row", name, call], check=True)


if __name__ == "__main__":
    main()
