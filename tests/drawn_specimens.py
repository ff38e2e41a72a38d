"""Generated photographs of a fish-like specimen that has a left and a right, with their labels."""

import numpy as np

#: (row, column) of the snout, the tail's tips, the back, the belly and the eye.
SHAPE = np.array([[0, -1], [-0.35, 1], [0.35, 1], [-0.6, -0.1], [0.35, -0.2], [-0.05, -0.65]])


def draw_specimen(seed, size=(120, 160), degrees=None, mirrored=False):
    """Returns (H, W, 3) uint8, and (6, 2) points as (row, column). It needs only NumPy."""
    rng = np.random.default_rng(seed)
    shape = SHAPE + rng.normal(0, 0.03, SHAPE.shape)
    angle = np.radians(rng.uniform(-8, 8) if degrees is None else degrees)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    scale = 0.36 * np.sqrt(np.prod(size)) * rng.uniform(0.9, 1.05)
    points = shape * (1, -1 if mirrored else 1) @ turn.T * scale
    points += np.subtract(size, 1) / 2 + rng.normal(0, 0.03 * scale, 2)
    pixels = np.moveaxis(np.indices(size), 0, -1)
    snout, upper, lower, back, belly, eye = points

    def triangle(*corners):
        edges = np.roll(corners, -1, 0) - corners
        normals = edges[:, ::-1] * (1, -1) / np.linalg.norm(edges, axis=1, keepdims=True)
        normals *= np.sign(normals[0] @ edges[1])
        return np.clip((pixels @ normals.T - (normals * corners).sum(1)).min(-1) + 0.5, 0, 1)

    waist = 0.4 * (upper + lower) + 0.2 * snout
    body = np.maximum(triangle(snout, back, waist), triangle(snout, belly, waist))
    dot = np.clip(0.07 * scale - np.linalg.norm(pixels - eye, axis=-1), 0, 1)
    picture = np.full((*size, 3), rng.uniform(190, 240))
    tail = triangle(upper, lower, 0.7 * waist + 0.3 * snout)
    for mask, colour in [(tail, (170, 90, 60)), (body, (60, 110, 150)), (dot, (250, 230, 80))]:
        picture += mask[..., None] * (colour - picture)
    return np.clip(picture + rng.normal(0, 3, picture.shape), 0, 255).astype("uint8"), points


def write_specimens(folder, seeds, scale=None, **options):
    """Writes PNG files and `all.tps`, without the package's writer. Returns the TPS points."""
    from PIL import Image

    folder.mkdir(parents=True, exist_ok=True)
    lines, labels = [], []
    for seed in seeds:
        pixels, points = draw_specimen(seed, **options)
        Image.fromarray(pixels).save(folder / f"fish{seed}.png")
        labels.append(np.column_stack([points[:, 1] + 0.5, len(pixels) - points[:, 0] - 0.5]))
        lines += ["LM=6", *(f"{x:.3f} {y:.3f}" for x, y in labels[-1]), f"IMAGE=fish{seed}.png"]
        lines += [f"SCALE={scale}"] * bool(scale)
    (folder / "all.tps").write_text("\n".join(lines))
    return np.array(labels)
