"""A phantom in Hounsfield units, and what scanners and tools put into such a scan."""

import numpy as np

from keras_landmarks._ops.phantoms import draw_phantom
from tests.backends import BACKEND, to_numpy

AIR = -1000.0


def hounsfield_phantom(seed=300, noise=0.03):
    """32^3, with the shell at 1000."""
    scan = draw_phantom(seed, spacing=1.5, noise=noise)
    return scan._replace(array=scan.array * 2000 + AIR)


def batch_of(*scans):
    return {
        "images": np.array([scan.array[..., None] for scan in scans], "float32"),
        "affine": np.array([scan.affine for scan in scans], "float32"),
    }


def predictor_of(model):
    """From arrays to arrays. On TensorFlow it is traced once, for scans of every size."""
    if BACKEND == "tensorflow":
        import tensorflow as tf

        specs = {name: tf.TensorSpec(tensor.shape) for name, tensor in model.input.items()}
        model = tf.function(model, [specs], autograph=False)
    return lambda inputs: to_numpy(model(inputs))


def region(name, shape):
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    radii, depth = np.hypot(x, y), np.abs([x, y, z]).max(0)
    return {
        "round": radii > np.quantile(radii, 0.72),
        "rim": depth > 0.85,
        "tilted": np.abs(x + 0.2 * z) > 0.85,
        "ragged": (depth > 0.8) & (np.sin(7 * x) + np.sin(5 * y + 1) + np.sin(9 * z) > -0.5),
        "pin": (np.hypot(x - 0.1, y) < 0.08) & (np.abs(z) < 0.7),
        "specks": np.random.default_rng(0).random(shape) < 0.001,
    }[name]


def filled(array, name, value):
    return np.where(region(name, array.shape), value, array).astype(np.float32)
