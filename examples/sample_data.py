"""Generates the data of the guides' worked examples.

    python examples/sample_data.py photographs fish

This writes `fish/labelled` to train on, and `fish/new` to predict on.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from keras_landmarks.io import Landmarks, write_landmarks

LABELLED, NEW = 30, 3
#: A fish's landmarks as x + y * 1j, in half lengths.
FISH = {
    "snout": 1,
    "back": 0.1 - 0.5j,
    "belly": 0.2 + 0.35j,
    "upper_tip": -1 - 0.35j,
    "lower_tip": -1 + 0.35j,
}
SMOOTHING = 4


def place_fish(rng, centre, length, angle):
    shape = np.array([*FISH.values()]) + rng.normal(0, 0.03, (len(FISH), 2)) @ [1, 1j]
    return centre + shape * length / 2 * np.exp(1j * angle)


def draw_fish(rng, shoal, width=256, height=192):
    """Returns a picture, and its mask of 1 for bodies and 2 for tails."""
    picture = Image.new("RGB", (SMOOTHING * width, SMOOTHING * height), (205, 220, 225))
    mask = Image.new("L", picture.size)
    for snout, back, belly, upper, lower in SMOOTHING * np.array(shoal):
        waist = 0.2 * snout + 0.4 * (upper + lower)
        eye = 0.6 * snout + 0.25 * back + 0.15 * belly
        circle = np.exp(2j * np.pi * np.arange(12) / 12) * abs(snout - waist) / 20
        for corners, colour, label in [
            ([upper, lower, 0.7 * waist + 0.3 * snout], (190, 100, 60), 2),
            ([snout, back, waist, belly], (60, 110, 150), 1),
            (eye + circle, (250, 230, 80), 1),
        ]:
            outline = [(corner.real, corner.imag) for corner in corners]
            ImageDraw.Draw(picture).polygon(outline, colour)
            ImageDraw.Draw(mask).polygon(outline, label)
    pixels = np.array(picture.reduce(SMOOTHING)) + rng.normal(0, 3, (height, width, 3))
    return as_image(pixels), mask.resize((width, height), Image.Resampling.NEAREST)


def as_image(pixels):
    return Image.fromarray(pixels.clip(0, 255).astype("uint8"))


def random_shoal(rng, count):
    places = rng.permutation([x + y * 1j for x in (48, 128, 208) for y in (50, 142)])[:count]
    places += rng.uniform(-12, 12, (count, 2)) @ [1, 1j]
    return [place_fish(rng, x, rng.uniform(48, 60), rng.uniform(0, 2 * np.pi)) for x in places]


def xy(points):
    return np.stack([np.real(points), np.imag(points)], -1).round(2)


def scans(rng, labelled, new):
    from keras_landmarks.data import write_phantoms

    write_phantoms(labelled, range(LABELLED))
    write_phantoms(new, range(LABELLED, LABELLED + NEW))
    for points_file in new.glob("*.json"):
        points_file.unlink()


def meshes(rng, labelled, new):
    """Pebbles in any pose, with a landmark on the tip of each of six unlike bumps."""
    import trimesh

    ball = trimesh.creation.icosphere(4)
    bumps = np.array([[3, 1, 0], [-3, 0, 1], [0, 3, 1], [1, -3, 0], [1, 0, 3], [-1, 1, -3]])
    for number in range(LABELLED + NEW):
        tips = (ball.vertices @ (bumps + rng.normal(0, 0.15, bumps.shape)).T).argmax(0)
        distances = np.linalg.norm(ball.vertices[:, None] - ball.vertices[tips], axis=-1)
        rises = np.exp(-((distances / np.linspace(0.3, 0.12, 6)) ** 2)) @ np.linspace(0.2, 0.5, 6)
        vertices = ball.vertices * (1 + rises[:, None]) * rng.normal([14, 10, 7], 0.4)
        vertices = vertices @ trimesh.transformations.random_rotation_matrix(rng.random(3))[:3, :3]
        path = (labelled if number < LABELLED else new) / f"pebble{number}.ply"
        trimesh.Trimesh(vertices, ball.faces).export(path)
        if number < LABELLED:
            write_landmarks(path.with_suffix(".mrk.json"), Landmarks([*"abcdef"], vertices[tips]))


def photographs(rng, labelled, new):
    lines = []
    for number in range(LABELLED + NEW):
        fish = place_fish(rng, 128 + 96j, rng.uniform(140, 170), rng.uniform(0, 2 * np.pi))
        picture, _ = draw_fish(rng, [fish])
        picture.save((labelled if number < LABELLED else new) / f"fish{number}.png")
        if number < LABELLED:
            # TPS counts y up from the bottom.
            rows = [f"{point.real:.2f} {picture.height - point.imag:.2f}" for point in fish]
            lines += [f"LM={len(fish)}", *rows, f"IMAGE=fish{number}.png"]
    (labelled / "fish.tps").write_text("\n".join(lines))


def poses(rng, labelled, new):
    images, annotations = [], []
    for number in range(LABELLED):
        shoal = random_shoal(rng, rng.integers(2, 7))
        picture, _ = draw_fish(rng, shoal)
        picture.save(labelled / f"{number}.png")
        size = {"width": picture.width, "height": picture.height}
        images.append({"id": number, "file_name": f"{number}.png", **size})
        for points in xy(shoal):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": 1,
                    "bbox": [*points.min(0) - 3, *np.ptp(points, axis=0) + 6],
                    "keypoints": [value for point in points for value in (*point, 2)],
                }
            )
    skeleton = [[1, 2], [1, 3], [2, 4], [3, 5]]
    categories = [{"id": 1, "name": "fish", "keypoints": [*FISH], "skeleton": skeleton}]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (labelled / "train.json").write_text(json.dumps(coco))
    for number in range(NEW):
        draw_fish(rng, random_shoal(rng, 3 + number))[0].save(new / f"shoal{number}.png")


def video(rng, labelled, new):
    """A SLEAP project of two fish, and a video in which they swim in a circle."""
    import av
    import sleap_io

    def write(path, shoals):
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", 25, width=256, height=192)
            for shoal in shoals:
                container.mux(stream.encode(av.VideoFrame.from_image(draw_fish(rng, shoal)[0])))
            container.mux(stream.encode())

    shoals = [random_shoal(rng, 2) for _ in range(2 * LABELLED)]
    write(labelled / "tank.mp4", shoals)
    lines = [("snout", "back"), ("snout", "belly"), ("back", "upper_tip"), ("belly", "lower_tip")]
    skeleton = sleap_io.Skeleton([*FISH], edges=lines)
    source = sleap_io.Video("tank.mp4", open_backend=False)
    frames = [
        # In SLEAP an integer is a pixel's centre.
        sleap_io.LabeledFrame(
            source, number, [sleap_io.Instance.from_numpy(x - 0.5, skeleton) for x in xy(shoal)]
        )
        for number, shoal in enumerate(shoals)
    ]
    sleap_io.Labels(frames).save(str(labelled / "labels.slp"), verbose=False)
    turns = np.linspace(0, 2 * np.pi, 100)[:, None] + [0, 2.5]
    circling = [
        [place_fish(rng, 128 + 96j + 60 * np.exp(1j * x), 54, x + np.pi / 2) for x in pair]
        for pair in turns
    ]
    write(new / "circling.mp4", circling)


def write_masked(draw, labelled, new):
    for name in ("images", "masks"):
        (labelled / name).mkdir()
    for number in range(LABELLED):
        for name, picture in zip(("images", "masks"), draw(), strict=True):
            picture.save(labelled / name / f"{number}.png")
    for number in range(NEW):
        draw()[0].save(new / f"new{number}.png")


def classes(rng, labelled, new):
    write_masked(lambda: draw_fish(rng, random_shoal(rng, 5)), labelled, new)


def objects(rng, labelled, new):
    """Bright round cells, many of which touch."""

    def draw():
        rows, columns = np.indices((192, 256))
        cells = []
        for _ in range(rng.integers(60, 140)):
            centre, radius = rng.uniform(0, [256, 192]) @ [1, 1j], rng.uniform(8, 13)
            if all(abs(centre - other) > 0.85 * (radius + reach) for other, reach in cells):
                cells.append((centre, radius))
        depths = np.array([1 - abs(columns + 1j * rows - x) / radius for x, radius in cells])
        depth = depths.max(0).clip(0)
        picture = as_image(rng.normal(20 + 170 * depth**0.4, 6))
        return picture, as_image((depths.argmax(0) + 1) * (depth > 0))

    write_masked(draw, labelled, new)


KINDS = {x.__name__: x for x in (scans, meshes, photographs, poses, video, classes, objects)}


def write_sample(kind, folder):
    for name in ("labelled", "new"):
        (folder / name).mkdir(parents=True)
    KINDS[kind](np.random.default_rng(0), folder / "labelled", folder / "new")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    if given.folder.exists():
        parser.error(f"{given.folder} exists. Name a new folder.")
    write_sample(given.kind, given.folder)
