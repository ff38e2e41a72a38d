"""Measures a pose model on a project's held-out frames, and `predict` on a video.

    python benchmarks/video.py split ../shared/data FOLDER
    python benchmarks/video.py frames MODEL FOLDER/open_field/test
    python benchmarks/video.py video MODEL VIDEO [--labels FOLDER/fly_pair/test.slp]
    python benchmarks/video.py memory MODEL VIDEO

`split` holds out every fifth frame of `open_field`, and all after the first 600 of `fly_pair`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import sleap_io
from PIL import Image, ImageDraw
from tracking import count_switches

import keras_landmarks
from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.pose.folders import split_to_score
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tiled_detection import Search
from keras_landmarks._tasks.pose.video.predicting import BATCH_PIXELS, MOST_BATCHED
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.io import Video

PAINT_RADII = (6, 10, 16)


def split(data: Path, folder: Path) -> None:
    for part in ("train", "test"):
        project = folder / "open_field" / part
        left_out = shutil.ignore_patterns("*.h5", "videos", "*.csv")
        shutil.copytree(
            data / "open_field", project, ignore=left_out, copy_function=shutil.copyfile
        )
        (table,) = (data / "open_field").glob("labeled-data/*/*.csv")
        lines = table.read_text().splitlines(keepends=True)
        rows = [row for at, row in enumerate(lines[3:]) if (at % 5 == 2) == (part == "test")]
        copy = project / table.relative_to(data / "open_field")
        copy.parent.chmod(0o755)
        copy.write_text("".join(lines[:3] + rows))

        labels = sleap_io.load_slp(str(data / "fly_pair/pair.slp"))
        labels.labeled_frames = [x for x in labels if (x.frame_idx >= 600) == (part == "test")]
        (folder / "fly_pair").mkdir(exist_ok=True)
        labels.save(str(folder / "fly_pair" / f"{part}.slp"))


def paired(found: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each labelled animal, the nearest detection (M, K, 3). NaN if there is none."""
    if not len(found):
        return np.full((*labels.shape[:2], 3), np.nan)
    distances = np.nanmean(np.linalg.norm(found[..., :2] - labels[:, None], axis=3), axis=2)
    return found[distances.argmin(axis=1)]


def describe(errors: np.ndarray) -> str:
    far = np.mean(errors > 20)
    return f"mean {errors.mean():.2f} px, median {np.median(errors):.2f} px, {far:.2%} over 20 px"


def frames(model: str, data: Path) -> None:
    search = Search(open_predictor(model)[1])
    images, rng = split_to_score(PoseData(path=data)).images, np.random.default_rng(0)
    for name, step in (("as they are", 1), ("turned by 180 degrees", -1)):
        rows, wrong_counts = [], 0
        for image in images:
            pixels = image.read()[::step, ::step]
            labels = image.keypoints if step > 0 else pixels.shape[1::-1] - image.keypoints
            found = search.detector(pixels)["keypoints"]
            wrong_counts += len(found) != len(labels)
            own = paired(found[: search.count], labels)
            errors = np.linalg.norm(np.nan_to_num(own[..., :2], nan=1e3) - labels, axis=2)
            rows.append(np.stack([errors, own[..., 2]], 2)[np.isfinite(errors)])
        errors, confidences = np.concatenate(rows).T
        print(f"{name}: {describe(errors)}; confident: {np.mean(confidences > 0.5):.1%}")
        print(f"  without a count, the wrong number of animals in {wrong_counts} of {len(images)}")
        if (errors > 10).any():
            print(
                f"  doubted, of those over 10 px off: {np.mean(confidences[errors > 10] < 0.5):.0%}"
            )
    for paint in ("black", "grey", "white", "background"):
        shares = []
        for radius in PAINT_RADII:
            confidences = []
            for image in images[:: len(images) // 18 or 1]:
                pixels, places = image.read(), np.argwhere(np.isfinite(image.keypoints[..., 0]))
                colour = paint if paint != "background" else (int(np.median(pixels)),) * 3
                for animal, keypoint in rng.permutation(places)[:4]:
                    picture, centre = Image.fromarray(pixels), image.keypoints[animal, keypoint]
                    ImageDraw.Draw(picture).circle(tuple(centre - 0.5), radius, colour)
                    found = search.detector(np.asarray(picture))["keypoints"][: search.count]
                    confidences.append(paired(found, image.keypoints)[animal, keypoint, 2])
            shares.append(f"{np.mean(np.nan_to_num(confidences) < 0.5):.0%}")
        print(f"doubted under a {paint} disc of radius {PAINT_RADII}: {', '.join(shares)}")


def video(model: str, path: Path, labels: Path | None) -> None:
    task, predictor = open_predictor(model)
    footage = Video(path)
    size = int(np.clip(BATCH_PIXELS // np.prod(footage.size), 1, MOST_BATCHED))
    batch = {"images": np.stack([footage.read(number) for number in range(size)])}
    predictor(batch)
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        task.predict(predictor, path, Path(scratch), task.data_settings(path, {"count": 0}))
        whole = time.perf_counter() - began
        found = sleap_io.load_slp(str(Path(scratch, f"{path.stem}.slp")))
    began = time.perf_counter()
    for _ in range(len(footage) // size):
        predictor(batch)
    alone = time.perf_counter() - began
    print(f"{len(footage) / whole:.0f} frames a second, {whole / alone:.2f} times the model alone")
    counts = np.bincount([len(frame) for frame in found])
    counts[0] = len(footage) - len(found)
    print(f"without a count, frames with 0, 1, 2 ... animals: {counts}; {len(found.tracks)} tracks")
    if labels:
        with tempfile.TemporaryDirectory() as scratch:
            ours = sleap_io.load_slp(str(keras_landmarks.predict(model, path, scratch)[0])).numpy()
        truth = sleap_io.load_slp(str(labels))
        scored = [frame.frame_idx for frame in truth]
        print(f"identity switches: {count_switches(truth.numpy()[scored], ours[scored])}")


def memory(model: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for repeats in (1, 10):
            longer = Path(scratch, f"{repeats}.mp4")
            with av.open(str(path)) as source, av.open(str(longer), "w") as target:
                stream = source.streams.video[0]
                copy = target.add_stream_from_template(stream)
                for repeat in range(repeats):
                    source.seek(0)
                    for packet in filter(lambda packet: packet.size, source.demux(stream)):
                        shift = repeat * stream.duration
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = copy
                        target.mux(packet)
            command = ["-m", "keras_landmarks", "predict", model, longer, "--output", scratch]
            began = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command]).pid, 0)
            seconds, peak = time.perf_counter() - began, usage.ru_maxrss / 1024
            print(f"{len(Video(longer))} frames: {seconds:.0f} s, {peak:.0f} MB, exit {status}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["split", "frames", "video", "memory"])
    parser.add_argument("first")
    parser.add_argument("second", type=Path)
    parser.add_argument("--labels", type=Path)
    given = parser.parse_args()
    prepare_tensorflow()
    if given.what == "split":
        split(Path(given.first), given.second)
    elif given.what == "video":
        video(given.first, given.second, given.labels)
    else:
        (frames if given.what == "frames" else memory)(given.first, given.second)


if __name__ == "__main__":
    main()
