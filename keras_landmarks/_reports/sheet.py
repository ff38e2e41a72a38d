"""Draws the pictures of a gallery side by side in one PNG."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from keras_landmarks._files import written_whole
from keras_landmarks._tasks.findings import Picture

MARGIN = 12
LINE = 24


def write_sheet(path: Path, title: str, pictures: Sequence[Picture], columns: int = 2) -> None:
    height = max(picture.pixels.shape[0] for picture in pictures) + LINE + MARGIN
    width = max(picture.pixels.shape[1] for picture in pictures) + MARGIN
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (columns * width + MARGIN, rows * height + LINE + 2 * MARGIN), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((MARGIN, MARGIN), title, "black", font_size=16)
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        left, top = MARGIN + column * width, LINE + 2 * MARGIN + row * height
        pen.text((left, top), picture.caption, "black", font_size=14)
        sheet.paste(Image.fromarray(picture.pixels), (left, top + LINE))
    with written_whole(path) as temporary:
        sheet.save(temporary)
