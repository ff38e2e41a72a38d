"""Gives identities to the poses in a SLEAP file."""

from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._files import free_path, prepare_output, written_whole
from keras_landmarks._progress import Remarks, note
from keras_landmarks._reports.page import remarks_table, write_report
from keras_landmarks._tasks.registry import TRACK_SUFFIXES, retrack


def track(poses: str | Path, output: str | Path, *, count: int | None = None) -> Path:
    """Tracks the poses of a `.slp` file anew, and gives the path of the result.

    It needs the extra `video`, but neither TensorFlow nor the video. A report is written beside
    the result.

    Args:
        poses: A SLEAP file, from `predict` or from any other program. Its own tracks are ignored.
        output: A new `.slp` file, or a `.csv` file in DeepLabCut's layout.
        count: How many animals there are. Without it, they may come and go.
    """
    source, target, remarks = Path(poses), Path(output), Remarks()
    if target.suffix.lower() not in TRACK_SUFFIXES:
        raise InputError(f"{target} must end in {' or '.join(TRACK_SUFFIXES)}.")
    if count is not None and count < 0:
        raise InputError(f"count must not be negative. Received: {count}")
    prepare_output(target)
    with remarks.gathered(), written_whole(target, replace=False) as temporary:
        sections = retrack(source, temporary, target.parent, count or None)
    report = free_path(target.with_suffix(".html"))
    write_report(report, f"Tracks of {source.name}", [remarks_table(remarks), *sections])
    note(f"Wrote {target} and {report}")
    return target
