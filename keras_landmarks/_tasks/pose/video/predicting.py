"""From a video to its tracks: decoding beside the model, then identities, then the files."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import path_from
from keras_landmarks._progress import progress, say, track
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Sample
from keras_landmarks._tasks.findings import Fault, Section
from keras_landmarks._tasks.pose.metadata import PosePredictor, skeleton_for
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tiled_detection import SURE_SCORE, Search, warn_of_more_animals
from keras_landmarks._tasks.pose.video.files import video_results
from keras_landmarks._tasks.pose.video.pictures import draw_frame
from keras_landmarks._tasks.pose.video.report import tracks_report
from keras_landmarks._tasks.pose.video.spool import Spool
from keras_landmarks._tracking.identities import assign_identities, require_scipy
from keras_landmarks.io.poses.sleap import SLEAP_SUFFIX, import_sleap
from keras_landmarks.io.poses.tracks import UNTRACKED, Tracks, write_tracks_csv, write_tracks_slp
from keras_landmarks.io.video.read import BrokenVideoError, Video
from keras_landmarks.io.video.write import write_video

#: A batch has about this many pixels, and at most this many frames.
BATCH_PIXELS, MOST_BATCHED = 1_300_000, 8
#: The frames that decide a video's scale, if it has another size than those of training.
SCALE_SAMPLES = 5
#: The user is warned if the count cuts clear detections in more than this share of the frames.
OFTEN = 0.05


def predict_video(
    predictor: PosePredictor, source: Path, folder: Path, data: PoseData
) -> list[Section | Fault]:
    """`folder` may hold the detections of an earlier call that was killed."""
    video = Video(source)
    # A package that is missing must not show only after hours of work.
    import_sleap(Path(source.stem + SLEAP_SUFFIX))
    require_scipy()
    search, spool, faults = Search(predictor, data), Spool(folder), []
    if spool.frames:
        say(f"{source}: going on from frame {spool.frames}.")
    try:
        _detect(search, video, spool)
    except BrokenVideoError as error:
        if not spool.frames:
            raise
        faults.append(Fault(f"{error} The results hold the {spool.frames} frames before it."))
    rows = spool.rows()
    poses = rows["frame"], rows["keypoints"], rows["score"]
    identities = assign_identities(*poses, search.count)
    skeleton = skeleton_for(predictor.metadata, rows["keypoints"].shape[1], 1)
    numbering = identities.numbers, identities.num_tracks, bool(search.count)
    tracks = Tracks(skeleton, spool.frames, *poses, *numbering)
    _warn_of_more_animals(tracks, source)

    project, table, *drawn = (folder / name for name in video_results(source.stem, data.draw))
    project.unlink(missing_ok=True)
    write_tracks_slp(project, tracks, video, path_from(data.path, source))
    write_tracks_csv(table, tracks)
    for path in drawn:
        numbers = track(range(tracks.num_frames), f"Drawing {source.name}")
        frames = zip(numbers, video.frames(), strict=False)
        write_video(path, (draw_frame(x, tracks, n) for n, x in frames), video.rate)
    return [*tracks_report(source.name, tracks, identities.doubtful, video), *faults]


def _detect(search: Search, video: Video, spool: Spool) -> None:
    search.settle_scale(video.size, _spread_frames(video))
    size = int(np.clip(BATCH_PIXELS // np.prod(video.size), 1, MOST_BATCHED))
    batches = _batches(video.frames(spool.frames), size)
    # A second pass fills the cores that one leaves idle in its serial steps.
    passes = 2 if search.detector.predictor.is_thread_safe else 1
    results = _beside(partial(search.in_frames, source=video.path), batches, passes)
    with spool, closing(results), progress(video.path.name, len(video), spool.frames) as advance:
        for found in chain.from_iterable(results):
            spool.add(found)
            advance(spool.frames)


def _spread_frames(video: Video) -> Iterator[np.ndarray]:
    with suppress(InputError):  # The damage is reported when its turn comes.
        yield from map(video.read, Sample(range(len(video)), SCALE_SAMPLES).chosen())


def _batches(frames: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The frames before a cut are still given."""
    batch: list[np.ndarray] = []
    try:
        for frame in frames:
            batch.append(frame)
            if len(batch) == size:
                yield np.stack(batch)
                batch = []
    except BrokenVideoError:
        yield from [np.stack(batch)] if batch else []
        raise
    yield from [np.stack(batch)] if batch else []


def _beside(
    work: Callable[[np.ndarray], list[Arrays]], batches: Iterator[np.ndarray], threads: int
) -> Generator[list[Arrays], None, None]:
    """Works on batches in other threads while this one decodes, and yields results in order."""
    pending: deque[Future[list[Arrays]]] = deque()
    broken = None
    with ThreadPoolExecutor(threads) as pool:
        try:
            for batch in batches:
                # The context carries the command's list of warnings.
                pending.append(pool.submit(copy_context().run, work, batch))
                if len(pending) > threads:
                    yield pending.popleft().result()
        except BrokenVideoError as error:
            broken = error
        yield from (future.result() for future in pending)
    if broken:
        raise broken


def _warn_of_more_animals(tracks: Tracks, source: Path) -> None:
    cut = (tracks.identities == UNTRACKED) & (tracks.scores > SURE_SCORE)
    if (frames := len(np.unique(tracks.frames[cut]))) > OFTEN * tracks.num_frames:
        crowded = f"{source}: {frames} of {tracks.num_frames} frames seem"
        warn_of_more_animals(crowded, tracks.num_tracks)
