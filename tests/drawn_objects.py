"""Label maps of touching ellipses or ellipsoids, their perfect votes, and pictures of them."""

import numpy as np


def touching_objects(grid, count, radii, rng, gap=0.8):
    """Each voxel belongs to the object that it lies deepest in. Also returns that depth, 0 to 1.

    Two centres are at least `gap` times the sum of their mean radii apart.
    """
    places = np.moveaxis(np.indices(grid), 0, -1)
    labels, nearest = np.zeros(grid, "int32"), np.ones(grid)
    placed = []
    for _ in range(30 * count):
        centre, axes = rng.uniform(0, np.subtract(grid, 1)), rng.uniform(*radii, len(grid))
        size = axes.mean()
        if len(placed) < count and all(
            np.linalg.norm(centre - other) >= gap * (size + own) for other, own in placed
        ):
            placed.append((centre, size))
            turn = np.linalg.qr(rng.normal(size=(len(grid), len(grid))))[0]
            distance = np.linalg.norm((places - centre) @ turn / axes, axis=-1)
            labels[distance < nearest] = len(placed)
            nearest = np.minimum(nearest, distance)
    return labels, 1 - nearest


def picture_of(depth, rng):
    """Each object is brightest in its middle. Levels are from 0 to about 1."""
    levels = 0.08 + (depth > 0) * (0.25 + 0.5 * np.sqrt(depth)) + rng.normal(0, 0.03, depth.shape)
    return levels.clip(0, 1).astype("float32")


def centroids(labels):
    return {n: np.argwhere(labels == n).mean(0) for n in np.unique(labels[labels > 0]).tolist()}


def perfect_votes(*label_maps):
    """(B, *S, 1) probabilities and (B, *S, D) offsets."""
    labels = np.stack(label_maps)
    offsets = np.zeros((*labels.shape, labels.ndim - 1), "float32")
    for own, image in zip(offsets, labels, strict=True):
        for number, centre in centroids(image).items():
            own[image == number] = centre - np.argwhere(image == number)
    return (labels > 0)[..., None].astype("float32"), offsets


def same_up_to_numbering(labels, other):
    pairs = np.unique(np.stack([np.ravel(labels), np.ravel(other)]), axis=1)
    is_one_to_one = len(set(pairs[0])) == len(set(pairs[1])) == pairs.shape[1]
    return is_one_to_one and np.array_equal(labels == 0, other == 0)


def write_objects(folder, seeds, size=(64, 80)):
    """A data set of 8-bit pictures with 16-bit masks. Returns the label maps."""
    import tifffile  # The other backends' tests have only Keras.
    from PIL import Image

    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    maps = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        labels, depth = touching_objects(size, 8 + 5 * (seed % 4), (4.5, 7), rng)
        pixels = (255 * picture_of(depth, rng)).astype("uint8")
        Image.fromarray(pixels).save(folder / "images" / f"{seed}.png")
        tifffile.imwrite(folder / "masks" / f"{seed}.tif", labels.astype("uint16"))
        maps.append(labels)
    return maps
