"""Turns your own U-Net into a landmarker, trains it in your own loop, and exports it.

python examples/own_unet.py OUTPUT.tflite
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import keras_landmarks
from keras_landmarks.data import Augmentation, landmark_crops
from keras_landmarks.layers import VoteDecode, VoteHead
from keras_landmarks.losses import VoteLoss

RADIUS = 5


def my_unet(images):
    top = keras.layers.Conv2D(16, 5, padding="same", activation="relu")(images)
    below = keras.layers.MaxPooling2D()(top)
    for _ in range(2):
        below = keras.layers.Conv2D(24, 3, padding="same", activation="relu")(below)
    joined = keras.layers.Concatenate()([top, keras.layers.UpSampling2D()(below)])
    return keras.layers.Conv2D(24, 3, padding="same", activation="relu")(joined)


def make_images(count, seed):
    """Two landmarks an image: a bright spot and a dark one."""
    points = np.random.default_rng(seed).uniform((6, 4), (26, 14), (count, 2, 2))
    points[:, 1, 1] += 14
    pixels = np.stack(np.indices((32, 32)), -1)
    spots = np.exp(-np.sum((pixels - points[:, :, None, None]) ** 2, -1) / 12)
    return (spots[:, 0] - spots[:, 1])[..., None].astype("float32"), points


def main(output):
    keras.utils.set_random_seed(0)
    images = keras.Input((None, None, 1), name="images")
    votes = VoteHead(2, radius=RADIUS)(my_unet(images))
    network = keras.Model(images, votes)
    landmarker = keras.Model(images, VoteDecode(radius=RADIUS)(votes))  # shares the weights

    loss = VoteLoss(radius=RADIUS)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, 300))

    @tf.function
    def step(crops, labels):
        with tf.GradientTape() as tape:
            value = loss(labels["points"], network(crops, training=True))
        optimizer.apply(tape.gradient(value, network.trainable_weights), network.trainable_weights)

    varied = Augmentation(noise=0.02)
    for batch in landmark_crops(*make_images(50, 0), crop_size=(24, 24), augmentation=varied).take(
        300
    ):
        step(*batch)

    unseen, points = make_images(20, seed=1)
    error = np.linalg.norm(landmarker(unseen)["points"] - points, axis=-1).mean()
    print(f"Mean error on unseen images: {error:.2f} pixels")
    keras_landmarks.export(landmarker, output, format="tflite")
    return error


if __name__ == "__main__":
    main(sys.argv[1])
