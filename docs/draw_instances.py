"""Draws docs/instances.png from generated objects: python -m docs.draw_instances"""

from pathlib import Path

import numpy as np

import keras_landmarks
from keras_landmarks._reports.sheet import write_sheet
from keras_landmarks._tasks.findings import Picture
from keras_landmarks._tasks.pixels.pictures import outlines
from tests.drawn_objects import picture_of, touching_objects

ZOOM = 3


def enlarged(values: np.ndarray) -> np.ndarray:
    return values.repeat(ZOOM, 0).repeat(ZOOM, 1)


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    levels = picture_of(touching_objects((110, 130), 34, (7, 12), rng)[1], rng)
    image = np.uint8(255 * levels)[None, ..., None].repeat(3, -1)
    model = keras_landmarks.load("nuclei_instances")
    votes = model.network(image)
    heat = keras_landmarks.layers.VoteAggregation2D()(votes["probabilities"], votes["offsets"])
    glow = np.sqrt(np.array(heat[0]) / 12).clip(0, 1)
    found = {name: np.array(values[0]) for name, values in model(image).items()}
    pictures = {
        "The image": enlarged(image[0]),
        "Where its pixels vote": enlarged(
            np.uint8(image[0] * 0.3 * (1 - glow) + glow * (255, 200, 40))
        ),
        f"{found['num_instances']} objects": np.array(
            outlines(*map(enlarged, (image[0], found["labels"])))
        ),
    }
    sheet = [Picture(*pair) for pair in pictures.items()]
    write_sheet(
        Path(__file__).with_name("instances.png"),
        "nuclei_instances on generated objects",
        sheet,
        columns=3,
    )
