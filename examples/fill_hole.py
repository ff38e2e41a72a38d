"""Fills a hole in a texture with ContextualAttention. Nothing is trained.

python examples/fill_hole.py [picture.png]
"""

import sys

import keras
import numpy as np

from keras_landmarks.layers import ContextualAttention, PatchExtract

PATCH = 9


def woven_texture(size=64):
    """(size, size, 3), from -1 to 1: two crossing waves and a little noise."""
    rows, columns = np.mgrid[:size, :size]
    warp, weft = np.sin((rows + 0.4 * columns) / 1.7), np.sin((columns - 0.3 * rows) / 2.1)
    noise = np.random.default_rng(0).normal(0, 0.04, (size, size, 3))
    return (0.8 * np.stack([warp, warp * weft, weft], -1) + noise).astype("float32")


def fill(image, known):
    """Grows the texture inwards. Each round keeps the guesses beside what is filled already."""
    picture, mask = keras.Input(image.shape), keras.Input((*known.shape, 1), dtype="bool")
    attention = ContextualAttention(PATCH, softmax_scale=100)
    attend = keras.Model([picture, mask], attention(picture, picture, mask)).predict_on_batch
    neighbourhoods = PatchExtract(5, padding="same")
    known = known[None, ..., None]
    # Zeros add nothing to a cosine, so a patch is matched on its known part alone.
    filled, done = image[None] * known, known
    # Patches that hang over the edge are partly zeros too, and would match the hole best.
    usable = np.pad(known[:, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1), (0, 0)])
    while not done.all():
        guess = attend([filled, usable])
        filled = np.where(done, filled, guess)
        around = keras.ops.convert_to_numpy(neighbourhoods(done.astype("float32")))
        done = around.any(axis=-1, keepdims=True)
        filled *= done
    for _ in range(3):  # With no zeros left, the matches sharpen.
        filled = np.where(known, filled, attend([filled, usable]))
    return filled[0]


def main(output="filled_hole.png"):
    texture = woven_texture()
    known = np.ones(texture.shape[:2], bool)
    known[22:42, 20:44] = False
    filled = fill(texture, known)

    error, empty = (np.abs(image - texture)[~known].mean() for image in (filled, 0))
    print(f"Mean error in the hole: {error:.3f} (left empty: {empty:.3f}). Wrote {output}")
    panels = np.hstack([texture * known[..., None], filled, texture])
    pixels = (127.5 * (panels + 1)).clip(0, 255).astype("uint8")
    keras.utils.save_img(output, pixels.repeat(4, 0).repeat(4, 1), "channels_last", scale=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
