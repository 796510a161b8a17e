"""Paints a sheet as PNG. Pillow sets the text, which takes matplotlib ten times as long."""

import io
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from PIL import Image, ImageDraw, ImageFont

from servemake.report.plots.shapes import WIDTH, Markers, Sheet, Stroke, Text, outline

_ZOOM = 2  # pixels for each point
_DPI = 72 * _ZOOM
_ANCHORS = {"start": "ls", "middle": "ms", "end": "rs"}


def as_png(sheet: Sheet) -> bytes:
    shapes = [*(shape for _, layer in sheet.layers for shape in layer), *sheet.heading_and_legend]
    image = _paint([shape for shape in shapes if not isinstance(shape, Text)], sheet.height)
    for text in (shape for shape in shapes if isinstance(shape, Text)):
        _write(image, text)
    file = io.BytesIO()
    image.save(file, "png", compress_level=1, dpi=(_DPI, _DPI))
    return file.getvalue()


def _paint(shapes: list[Stroke | Markers], height: float) -> Image.Image:
    size = WIDTH * _ZOOM, round(height * _ZOOM)
    renderer: Any = RendererAgg(*size, _DPI)  # type: ignore[no-untyped-call]
    np.asarray(renderer.buffer_rgba()).fill(255)
    zoom = Affine2D().scale(_ZOOM, -_ZOOM)  # matplotlib's y points up
    to_pixels = zoom.frozen().translate(0, size[1])
    for shape in shapes:
        pen, colour = renderer.new_gc(), to_rgba(shape.colour, shape.opacity)
        pen.set_foreground(colour, isRGBA=True)
        if isinstance(shape, Stroke):
            pen.set_linewidth(shape.width)
            pen.set_capstyle(shape.cap)
            pen.set_dashes(0, shape.dashes or None)
            codes = [Path.LINETO if n else Path.MOVETO for r in shape.runs for n in range(len(r))]
            path = Path([place for run in shape.runs for place in run], codes)
            renderer.draw_path(pen, path, to_pixels)
        else:
            fill = (1, 1, 1, shape.opacity) if shape.hollow else colour
            marker = outline(shape.marker, shape.size)
            renderer.draw_markers(pen, marker, zoom, Path(shape.places), to_pixels, fill)
    return Image.frombytes("RGB", size, renderer.buffer_rgba(), "raw", "RGBX")


def _write(image: Image.Image, text: Text) -> None:
    x, y = round(text.x * _ZOOM), round(text.y * _ZOOM)
    font, anchor = _font(text.size, text.bold), _ANCHORS[text.anchor]
    if not text.upwards:
        ImageDraw.Draw(image).text((x, y), text.text, text.colour, font, anchor)
        return
    # Pillow writes only from left to right, so the text goes on a strip that is then turned.
    room = round(text.size * _ZOOM)
    strip = Image.new("L", (image.height, 2 * room))
    ImageDraw.Draw(strip).text((image.height - y, room), text.text, "white", font, anchor)
    image.paste(text.colour, (x - room, 0), strip.rotate(90, expand=True))


@cache
def _font(size: float, bold: bool) -> ImageFont.FreeTypeFont:
    """Takes the font that matplotlib ships, so that every machine paints the same pixels."""
    path = f"{mpl.get_data_path()}/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf"
    return ImageFont.truetype(path, size * _ZOOM, layout_engine=ImageFont.Layout.BASIC)
