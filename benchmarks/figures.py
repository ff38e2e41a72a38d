"""The figures that the benchmarks hand to side_by_side.py. Peers' Pythons import this too."""

import json
import os
from pathlib import Path

OURS = "ours"
#: Names the file that collects figures. A benchmark that is run alone only prints.
COLLECTOR = "BENCHMARK_FIGURES"


def record(job: str, measure: str, values: dict[str, float], *, higher_wins: bool = False) -> None:
    """`values` maps each method, ours or a peer, to its figure."""
    if COLLECTOR in os.environ:
        figure = {"job": job, "measure": measure, "higher_wins": higher_wins}
        with Path(os.environ[COLLECTOR]).open("a") as file:
            values = {method: float(value) for method, value in values.items()}
            print(json.dumps({**figure, "values": values}), file=file)


def resident_gb(field: str = "VmHWM") -> float:
    """This process's peak memory on Linux, or with "VmRSS" its present one."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e9
