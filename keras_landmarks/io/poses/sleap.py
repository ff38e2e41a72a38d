"""Reads a SLEAP `.slp` file through sleap-io, and finds its videos where they are now."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._extras import import_extra
from keras_landmarks.io.images.read import image_size
from keras_landmarks.io.poses.labels import PoseLabels, Skeleton
from keras_landmarks.io.poses.project_files import FileFinder
from keras_landmarks.io.poses.projects import LabelledFrame, animal_skeleton, project_labels
from keras_landmarks.io.video.read import Video

SLEAP_SUFFIX = ".slp"

#: A frame's file, its (height, width), and its decoder unless the file is an image.
Pixels = tuple[Path, Any, Callable[[], np.ndarray] | None]


def import_sleap(path: Path) -> Any:
    return import_extra("sleap_io", "video", f"{path} is a SLEAP file")


def open_sleap(path: Path) -> Any:
    """Gives sleap-io's `Labels`. No video is opened, because its name could be an address."""
    sleap = import_sleap(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    try:
        return sleap.load_slp(str(path.absolute()), open_videos=False)
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a SLEAP file, or is cut short or damaged.") from error


def sleap_skeleton(path: Path, labels: Any) -> Skeleton:
    used = {id(x.skeleton): x.skeleton for frame in labels for x in frame.instances}
    first, *others = used.values() or labels.skeletons or [None]
    if first is None or any(other.node_names != first.node_names for other in others):
        raise InputError(f"{path} must have one skeleton, but has {len(used)}.")
    flip = list(range(len(first.nodes)))
    for left, right in first.symmetry_inds:
        flip[left], flip[right] = right, left
    edges = [list(edge) for edge in first.edge_inds]
    return animal_skeleton(path, first.node_names, edges, flip if first.symmetries else None)


def read_sleap(path: str | Path) -> PoseLabels:
    """Reads the labelled frames of a SLEAP project. It needs the extra `video`.

    A file that has people's labels gives only those. Any other gives its predictions.

    Args:
        path: A `.slp` file. Its frames may be in videos, in image files or in the file itself.

    Raises:
        ValueError: The file is damaged or has no labels, or a labelled video is missing.
    """
    path, warnings = Path(path), []
    labels = open_sleap(path)
    skeleton = sleap_skeleton(path, labels)
    by_people = any(frame.has_user_instances for frame in labels)
    by_video = defaultdict(list)
    for frame in labels:
        if frame.is_negative or (frame.user_instances if by_people else frame.instances):
            by_video[id(frame.video)].append(frame)
    frames, faults, finder = [], [], FileFinder(path)
    for index, video in enumerate(labels.videos):
        if not (own := sorted(by_video[id(video)], key=lambda frame: frame.frame_idx)):
            continue
        try:
            pixels_of = _pixel_source(finder, video, own[-1].frame_idx)
            for frame in own:
                file, size, decode = pixels_of(int(frame.frame_idx))
                poses = _poses(frame, by_people, len(skeleton.keypoint_names))
                place = file, f"video {index + 1}", int(frame.frame_idx), size
                frames.append(LabelledFrame(*place, *poses, decode))
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    if not by_people:
        warnings.append("It holds only a model's predictions, which are taken as labels.")
    return project_labels(path, skeleton, frames, warnings)


def _poses(frame: Any, by_people: bool, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The points, and which are predictions that nobody has corrected or confirmed."""
    checked = frame.user_instances if by_people else frame.instances
    unchecked = frame.unused_predictions if by_people and checked else []
    points = np.reshape([x.numpy() for x in [*checked, *unchecked]], (-1, count, 2))
    points[~np.isfinite(points).all(axis=2)] = np.nan
    return points, np.arange(len(points)) >= len(checked)


def _pixel_source(finder: FileFinder, video: Any, last: int) -> Callable[[int], Pixels]:
    project, stated = finder.project, video.backend_metadata
    if video.is_cropped:
        raise InputError(f"{project} labels a virtual crop of a video. Save the crop as a video.")
    shape = stated.get("shape")
    size = tuple(shape[1:3]) if shape else None
    if isinstance(video.filename, list):
        _require_frame(project, "a list of images", len(video.filename), last)
        return lambda number: _image(finder.claim(str(video.filename[number])), size)
    if Path(video.filename) == project.absolute():
        return _embedded(project, stated)
    footage = Video(finder.claim(str(video.filename)))
    _require_frame(project, footage.path, len(footage), last)
    if size and size != footage.size:
        raise InputError(
            f"{footage.path} is {footage.size[1]} x {footage.size[0]}, but {project} labels a "
            f"video of {size[1]} x {size[0]}."
        )
    return lambda number: (footage.path, footage.size, partial(finder.read, footage, number))


def _require_frame(project: Path, video: object, count: int, last: int) -> None:
    if last >= count:
        raise InputError(f"{project} labels frame {last} of {video}, which has {count} frames.")


def _image(file: Path, size: Any) -> Pixels:
    with suppress(InputError):  # `check` names an image that cannot be read.
        size = size or image_size(file)
    return file, size, None


def _embedded(project: Path, stated: dict[str, Any]) -> Callable[[int], Pixels]:
    options = {"input_format": stated.get("input_format"), "keep_open": False, "grayscale": False}
    backend = import_sleap(project).VideoBackend.from_filename(
        str(project.absolute()), dataset=stated["dataset"], **options
    )

    def decode(number: int) -> np.ndarray:
        try:
            pixels = backend.get_frame(number)
        except (OSError, LookupError, ValueError) as error:
            raise InputError(f"{project} labels frame {number}, but lacks its pixels.") from error
        if pixels.dtype != np.uint8:
            raise InputError(f"{project} holds frames of {pixels.dtype}. Expected 8 bits.")
        return np.ascontiguousarray(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)))

    sizes: list[tuple[int, ...]] = []

    def pixels_of(number: int) -> Pixels:
        sizes[:] = sizes or [decode(number).shape[:2]]
        return project, sizes[0], partial(decode, number)

    return pixels_of
