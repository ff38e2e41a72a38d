"""Videos as a kind of input, and the names of their results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.examples import Sample
from keras_landmarks._tasks.inputs.kind import InputKind
from keras_landmarks._tasks.pose.tiled_detection import Detector
from keras_landmarks.io import Video, read_sleap
from keras_landmarks.io.poses.sleap import SLEAP_SUFFIX
from keras_landmarks.io.video.read import VIDEO_SUFFIXES, is_video

TABLE_SUFFIX, DRAWN_SUFFIX = ".csv", ".pose.mp4"


class Videos(InputKind):
    gives, rank, resumes = "image", 4, True
    # A SLEAP file may hold its frames itself.
    suffixes = (*VIDEO_SUFFIXES, SLEAP_SUFFIX)

    def find(self, path: Path) -> list[Path]:
        return list(filter(is_video, super().find(path)))

    def samples(
        self, predictor: Predictor, name: str, source: Path, data: Any
    ) -> dict[Path, Callable[[], Arrays]]:
        if is_video(source):
            video = Video(source)
            readers = [partial(video.read, n) for n in self._spread(range(len(video)))]
        else:
            readers = [image.read for image in self._spread(read_sleap(source).images)]
        detector = Detector(predictor, data)

        def sample(read: Callable) -> Arrays:
            return {name: detector.in_model_range(read())}

        return {source / f"sample {n + 1}": partial(sample, x) for n, x in enumerate(readers)}

    def _spread(self, items: Any) -> list[Any]:
        return Sample(items, sum(self.sample_counts)).chosen()


VIDEOS = Videos()


def video_results(stem: str, draw: bool | None) -> list[str]:
    return [stem + SLEAP_SUFFIX, stem + TABLE_SUFFIX, *[stem + DRAWN_SUFFIX] * bool(draw)]
