"""The marks that the pictures of scans and photographs share, and the galleries that hold them."""

import numpy as np
from PIL import ImageDraw

from keras_landmarks._tasks.findings import Gallery, Picture
from keras_landmarks._tasks.landmarks.specimens import Located, View

PREDICTED, LABELLED = (255, 120, 0), (0, 200, 255)
LEGEND, LABEL_LEGEND = "orange: predicted, with its 90% radius", "blue: labelled"
CLOSE_UPS_A_SPECIMEN = 6
#: With more points than this, their names would hide the specimen.
MOST_NAMED = 30


def galleries(view: View, located: Located, labels: np.ndarray | None) -> list[Gallery]:
    """A specimen's points with the largest errors, or else radii, and the whole specimen."""
    if labels is None:
        worst, legend, measure, ranks = "Most doubtful", LEGEND, "radius", located.radius
    else:
        worst, legend, measure = "Worst", f"{LEGEND}; {LABEL_LEGEND}", "error"
        ranks = np.linalg.norm(located.points - labels, axis=-1)
    stem, unit, shown = located.stem, located.unit, []
    # Where no specimen was found, close-ups would show nothing but hide those of other files.
    count = np.isfinite(ranks).sum() if labels is not None or located.found.any() else 0
    for index in np.argsort(-ranks)[: min(CLOSE_UPS_A_SPECIMEN, count)]:
        caption = f"{stem}, landmark {located.names[index]}: {measure} {ranks[index]:.3g} {unit}"
        label = None if labels is None else labels[index]
        pixels = view.close_up(located.points[index], float(located.radius[index]), label)
        missing = "" if located.found[index] else ", not found"
        shown.append(Picture(caption + missing, pixels, float(ranks[index])))
    mean, lost = float(np.nanmean(ranks)), int((~located.found).sum())
    caption = f"{stem}: mean {measure} {mean:.3g} {unit}" + f", {lost} not found" * bool(lost)
    whole = Picture(caption, view.whole(located, labels), mean * (1 + lost))
    return [
        Gallery(f"{worst} specimens ({legend})", [whole]),
        Gallery(f"{worst} points ({legend})", shown),
    ]


def mark(
    pen: ImageDraw.ImageDraw, point: np.ndarray, radius: float, label: np.ndarray | None
) -> None:
    """All are in the picture's pixels, as (x, y)."""
    if label is not None and np.isfinite(label).all():
        pen.circle(tuple(label.clip(-1e4, 1e4)), 3, LABELLED)
    if np.isfinite(point).all():
        pen.circle(tuple(point), 2, PREDICTED)
        pen.circle(tuple(point), float(np.clip(radius, 0, max(pen.im.size))), outline=PREDICTED)


def mark_all(
    pen: ImageDraw.ImageDraw, located: Located, labels: np.ndarray | None, projection: np.ndarray
) -> None:
    """`projection` (2, D + 1) maps a point to the picture. Those not found are left out."""
    points, scale = (
        located.points @ projection[:, :-1].T + projection[:, -1],
        np.linalg.norm(projection[0, :-1]),
    )
    points[~located.found] = np.nan
    for index, point in enumerate(points):
        label = None if labels is None else projection @ np.append(labels[index], 1)
        mark(pen, point, float(located.radius[index] * scale), label)
        if located.found[index] and len(points) <= MOST_NAMED and located.unit == "px":
            write(pen, (point[0] + 5, point[1] - 15), located.names[index])


def draw_scale(pen: ImageDraw.ImageDraw, step: float, unit: str) -> None:
    """A bar at the bottom left. `step` is the length of a pixel."""
    height = pen.im.size[1]
    most = height / 3 * step
    decade = 10 ** np.floor(np.log10(most))
    length = max(decade * factor for factor in (0.5, 1, 2, 5) if decade * factor <= most)
    pen.rectangle((4, height - 8, 4 + length / step, height - 4), "white", "black")
    write(pen, (4, height - 22), f"{length:g} {unit}")


def write(pen: ImageDraw.ImageDraw, corner: tuple[float, float], text: str) -> None:
    pen.text(corner, text, "white", font_size=11, stroke_width=1, stroke_fill="black")
