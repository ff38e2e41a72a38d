"""A pose model on empty frames, and on `val` behind bars, enlarged, dimmed and as a mosaic.

python -m benchmarks.pose_scenes bee_pose ../shared/data/bee_pose/val.json
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import keras_landmarks
from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.pose.average_precision import score_poses
from keras_landmarks._tasks.pose.numbering import oks_sigmas
from keras_landmarks._tasks.pose.tally import tally_poses
from keras_landmarks._tasks.pose.tiled_detection import Search
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.poses.coco import read_coco
from keras_landmarks.io.poses.labels import PoseImage
from tests.pose_frames import empty_frames, moved

Scene = tuple[np.ndarray, PoseImage]
MOSAIC = (4000, 6000)


def barred(scene: Scene, rows: int, columns: int) -> Scene:
    pixels, image = scene
    return np.pad(pixels, [(rows, rows), (columns, columns), (0, 0)]), moved(image, columns, rows)


def enlarged(scene: Scene, factor: int) -> Scene:
    pixels, image = scene
    size = (factor * pixels.shape[1], factor * pixels.shape[0])
    return np.asarray(Image.fromarray(pixels).resize(size)), replace(
        image,
        boxes=factor * image.boxes,
        keypoints=factor * image.keypoints,
        areas=factor**2 * image.areas,
    )


def mosaic(scenes: list[Scene]) -> Scene:
    height, width, _ = scenes[0][0].shape
    canvas, parts = np.zeros((*MOSAIC, 3), np.uint8), []
    for index, (row, column) in enumerate(np.ndindex(MOSAIC[0] // height, MOSAIC[1] // width)):
        pixels, image = scenes[index % len(scenes)]
        canvas[row * height :, column * width :][:height, :width] = pixels
        parts.append(moved(image, column * width, row * height))
    keys = ("boxes", "keypoints", "classes", "crowd", "areas")
    joined = {key: np.concatenate([getattr(part, key) for part in parts]) for key in keys}
    return canvas, replace(parts[0], **joined)


CHANGES: dict[str, Callable[[Scene], Scene]] = {
    "as they are": lambda scene: scene,
    "black bars of 140 px above and below": lambda scene: barred(scene, 140, 0),
    "black bars of 100 px left and right": lambda scene: barred(scene, 0, 100),
    "black bars of 320 px all round": lambda scene: barred(scene, 320, 320),
    "enlarged 4 times": lambda scene: enlarged(scene, 4),
    "a third as bright": lambda scene: (scene[0] // 3, scene[1]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("labels", type=Path)
    options = parser.parse_args()
    prepare_tensorflow()
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    search = Search(KerasRuntime(keras_landmarks.load(options.model)))
    labels = read_coco(options.labels)
    sigmas = oks_sigmas(labels.skeleton)
    scenes = [(read_rgb(image.path), image) for image in labels.images]
    for name, frame in empty_frames(*scenes[0][0].shape[:2]).items():
        print(f"{name}: {search(frame, Path(name))['num_detections']} objects")

    sets = {name: [change(scene) for scene in scenes] for name, change in CHANGES.items()}
    sets["a mosaic of 6000 x 4000"] = [mosaic(scenes)]
    print("| frames | AP | objects | missed | false |\n|---|---|---|---|---|")
    for name, changed in sets.items():
        found = [search(pixels, image.path) for pixels, image in changed]
        images = [image for _, image in changed]
        ap = score_poses(images, found, sigmas).metrics["ap"]
        tally = tally_poses(images, found, sigmas)
        count = sum(len(image.boxes) for image in images)
        print(f"| {name} | {ap:.3f} | {count} | {tally.missed.sum()} | {tally.false.sum()} |")


if __name__ == "__main__":
    main()
