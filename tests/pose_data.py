"""Small drawn pose data sets, in both formats."""

import json

import numpy as np
import yaml
from PIL import Image, ImageDraw

NAMES = ["tail", "left_eye", "right_eye"]
CLASSES = ["bright", "dark"]
HEIGHT, WIDTH = 64, 96
SHAPE = np.array([-10, 8 - 6j, 8 + 6j])
#: Settings with which a run learns these scenes in seconds.
SMALL = {
    "model.widths": [16, 24],
    "model.width": 24,
    "training.steps": 200,
    "training.batch_size": 6,
    "training.learning_rate": 0.02,
    "keypoints.sigmas": [0.1] * 3,
}


def draw_scene(rng, count):
    """Pixels, boxes (count, 4), keypoints (count, 3, 2) and classes, of up to two triangles."""
    picture = Image.new("RGB", (4 * WIDTH, 4 * HEIGHT), (20, 40, 90))
    pen = ImageDraw.Draw(picture)
    centres = rng.permutation([24 + 32j, 72 + 32j])[:count] + rng.uniform(-7, 7, (count, 2)) @ [
        1,
        1j,
    ]
    points = centres[:, None] + SHAPE * np.exp(1j * rng.uniform(-0.4, 0.4, (count, 1)))
    keypoints = np.stack([points.real, points.imag], -1).round(2)
    classes = rng.integers(2, size=count)
    for corners, label in zip(4 * keypoints, classes, strict=True):
        pen.polygon(corners.ravel().tolist(), ("white", "black")[label])
        for corner, colour in zip(corners, ("red", "lime", "lime"), strict=True):
            pen.circle(tuple(corner), 10, colour)
    boxes = np.hstack([keypoints.min(1) - 4, keypoints.max(1) + 4])
    return np.asarray(picture.reduce(4)), boxes, keypoints, classes


def scenes(folder, split, count):
    """Writes images/SPLIT/N.png; the first is empty. Yields each one's path and labels."""
    rng = np.random.default_rng(len(split))
    (folder / "images" / split).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        pixels, *labels = draw_scene(rng, min(index, 2))
        path = folder / "images" / split / f"{index}.png"
        Image.fromarray(pixels).save(path)
        yield path, labels


def write_coco(folder, split="train", count=3):
    content = {
        "images": [],
        "annotations": [],
        "categories": [
            {"id": 5 + 2 * index, "name": name, "keypoints": NAMES, "skeleton": [[1, 2], [1, 3]]}
            for index, name in enumerate(CLASSES)
        ],
    }
    for index, (path, labels) in enumerate(scenes(folder, split, count)):
        image = {"id": 100 + index, "file_name": path.name, "width": WIDTH, "height": HEIGHT}
        content["images"].append(image)
        for box, points, label in zip(*labels, strict=True):
            content["annotations"].append(
                {
                    "id": len(content["annotations"]) + 1,
                    "image_id": image["id"],
                    "category_id": 5 + 2 * int(label),
                    "bbox": [*box[:2], *(box[2:] - box[:2])],
                    "area": np.prod(box[2:] - box[:2]),
                    "iscrowd": 0,
                    "num_keypoints": 3,
                    "keypoints": np.column_stack([points, [2] * 3]).ravel().tolist(),
                }
            )
    (folder / f"{split}.json").write_text(json.dumps(content))
    return folder / f"{split}.json"


def write_yolo(folder, count=3, **changes):
    (folder / "labels" / "train").mkdir(parents=True)
    size = np.array([WIDTH, HEIGHT])
    for path, labels in scenes(folder, "train", count):
        lines = []
        for box, points, label in zip(*labels, strict=True):
            values = [*(box[:2] + box[2:]) / 2 / size, *(box[2:] - box[:2]) / size]
            values += np.column_stack([points / size, [2] * 3]).ravel().tolist()
            lines.append(" ".join(map(str, [label, *values])))
        (folder / "labels" / "train" / f"{path.stem}.txt").write_text("\n".join(lines))
    description = {"train": "images/train", "kpt_shape": [3, 3], "flip_idx": [0, 2, 1]}
    (folder / "data.yaml").write_text(yaml.safe_dump({**description, "names": CLASSES, **changes}))
    return folder / "data.yaml"


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path
