"""Draws the Mandelbrot set: nodes compute NumPy tiles, and the server joins them into a PNG.

jobowner run mandelbrot width:=3000 height:=2000 --output mandelbrot.png
"""

import numpy as np
from PIL import Image

VIEW = {"width": 900, "height": 600, "x": -0.6, "y": 0.0, "span": 3.6, "steps": 200}
TILE_ROWS = 25


def split(input):
    view = VIEW | input
    for top in range(0, view["height"], TILE_ROWS):
        yield view, top


def map(task):
    """For each pixel of a tile, the step at which it escapes, or 0 if it never does."""
    view, top = task
    rows, columns = np.mgrid[top : min(top + TILE_ROWS, view["height"]), 0 : view["width"]]
    offsets = (columns - view["width"] / 2) - 1j * (rows - view["height"] / 2)
    points = complex(view["x"], view["y"]) + offsets * view["span"] / view["width"]
    z = np.zeros_like(points)
    escaped = np.zeros(points.shape, np.uint32)
    for step in range(1, view["steps"] + 1):
        inside = escaped == 0
        z[inside] = z[inside] ** 2 + points[inside]
        escaped[inside & (abs(z) > 2)] = step
    return escaped


def reduce(outputs, ctx):
    escaped = np.vstack(list(outputs))
    shade = escaped / max(escaped.max(), 1)
    pixels = np.dstack([shade**0.9, shade**0.55, shade**0.3]) * 255
    picture = ctx.work_dir / "mandelbrot.png"
    Image.fromarray(pixels.astype(np.uint8)).save(picture)
    return picture  # a Path travels to the owner as a file
