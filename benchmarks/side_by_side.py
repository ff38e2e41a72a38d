"""Speed, memory and accuracy beside each peer, as one table, and a plot of how cost grows.

    python benchmarks/side_by_side.py ../shared/data WORK --peer-python PEER

PEER is a Python with ultralytics and antspyx. It writes WORK/table.md and WORK/growth.png, in about
an hour on two cores, most of them the peers'. Finished parts are kept in WORK; delete a part's
.jsonl to repeat it.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from figures import COLLECTOR, OURS

HERE = Path(__file__).parent
# Timings vary by more than this between runs.
TIE = 0.05


def parts(data: Path, work: Path, peer: str) -> dict[str, list[object]]:
    ours, with_peer = sys.executable, ["--peer-python", peer]
    train, val = (data / "mouse_skull" / split for split in ("train", "val"))
    at_its_best = ["--atlases", 5, "--iterations", 40, 20, 5, "--threads", 1]
    return {
        "scans": [ours, HERE / "scans.py", "mouse_skull", val, "--changes", "plain"],
        "ants": [peer, HERE / "ants.py", train, val, *at_its_best, "--cache", work / "ants"],
        "votes": [ours, HERE / "votes.py"],
        "pose": [ours, HERE / "pose.py", data / "bee_pose", work, *with_peer, "--model=bee_pose"],
        "nms": [ours, HERE / "nms.py", *with_peer, "--only", "speed"],
        "patches": [ours, HERE / "patches.py", "speed"],
        "growth": [ours, HERE / "growth.py", work / "growth.png", *with_peer],
    }


def run(command: list[object], collected: Path) -> None:
    unfinished = collected.with_suffix(".unfinished")
    unfinished.write_text("")
    settings = {COLLECTOR: str(unfinished), "TF_CPU_ALLOCATOR_USE_BFC": "true"}
    subprocess.run([str(word) for word in command], env=os.environ | settings, check=True)
    unfinished.rename(collected)


def table(figures: list[dict]) -> str:
    measured: dict[tuple, dict[str, float]] = {}
    for figure in figures:
        key = (figure["job"], figure["measure"], figure["higher_wins"])
        measured.setdefault(key, {}).update(figure["values"])
    lines = ["| job | measure | ours | peer | the peer's | we are |", "|---" * 6 + "|"]
    for (job, measure, higher_wins), values in measured.items():
        ours = values.pop(OURS, None)
        for peer, theirs in values.items() if ours is not None else ():
            lead = ours / theirs if higher_wins else theirs / ours
            cells = [job, measure, rounded(ours), peer, rounded(theirs), verdict(lead)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(lead: float) -> str:
    if abs(lead - 1) < TIE:
        return "level"
    return f"{lead:.1f}x better" if lead > 1 else f"**{1 / lead:.1f}x worse**"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="holds mouse_skull/ and bee_pose/")
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--only", nargs="+", metavar="PART", help="run only these, such as votes")
    options = parser.parse_args()
    commands = parts(options.data, options.work, options.peer_python)
    if unknown := set(options.only or ()) - set(commands):
        parser.error(f"the parts are {', '.join(commands)}; not {', '.join(unknown)}")
    options.work.mkdir(parents=True, exist_ok=True)
    figures = []
    for name, command in commands.items():
        collected = options.work / f"{name}.jsonl"
        if not collected.exists() and name in (options.only or commands):
            run(command, collected)
        if collected.exists():
            figures += map(json.loads, collected.read_text().splitlines())
    (options.work / "table.md").write_text(table(figures))
    print("\n" + table(figures))


if __name__ == "__main__":
    main()
