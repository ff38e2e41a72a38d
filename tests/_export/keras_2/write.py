"""Wrote the files beside it, with tf-keras 2.22. Each holds its answers for `patches`."""

from pathlib import Path

import h5py
import numpy as np
import tf_keras as keras
from tf_keras import layers

SHAPE = (7, 7, 3)


def sequential():
    return keras.Sequential(
        [
            layers.RandomFlip(input_shape=SHAPE),
            layers.DepthwiseConv2D(2),
            layers.SeparableConv2D(3, 3),
            layers.LeakyReLU(0.1),
            layers.SpatialDropout2D(0.1),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(2, "softmax"),
        ]
    )


def functional():
    """Its nested model is partly frozen, which changes the order of the stored weights."""
    inner = keras.Input(SHAPE)
    features = layers.Conv2D(3, 1, activation="tanh", name="stem/conv", trainable=False)(inner)
    features = layers.BatchNormalization(moving_mean_initializer="random_normal")(features)
    base = keras.Model(inner, features + layers.Conv2D(3, 1)(features))
    patches = keras.Input(SHAPE)
    features = base(patches / 127.5 - 1, training=False)
    return keras.Model(patches, layers.Dense(2, "softmax")(layers.Flatten()(features)))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for build, white in [(sequential, 1), (functional, 255)]:
        model, path = build(), Path(__file__).with_name(f"{build.__name__}.h5")
        model.save(path)
        patches = np.random.default_rng(0).random((2, *SHAPE), np.float32) * white
        with h5py.File(path, "r+") as file:
            file["patches"], file["answers"] = patches, model(patches, training=False)
