"""Turn a plot into a picture, with no display and no pyplot."""

from __future__ import annotations

import base64
import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from limen.plot import canvas
from limen.reporting.blocks import Block, Picture, attempt

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, so every script it knows is legible
    "svg.hashsalt": "limen",  # the same fit gives the same bytes
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": canvas.GREY,
    "axes.formatter.useoffset": False,
    **dict.fromkeys(["text.color", "axes.labelcolor"], canvas.INK),
    **dict.fromkeys(["xtick.labelcolor", "ytick.labelcolor"], canvas.INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], canvas.GREY),
}
_PIXELS = 96  # to the inch, in CSS
_settings = threading.Lock()  # matplotlib has one set for all threads


def picture(title: str, caption: str, plot: Callable[..., object], rows: int = 0) -> Block:
    """Call `plot(ax=...)` on a private figure, tall enough for so many labelled rows."""
    size = canvas.WIDTH, canvas.height(rows) if rows else canvas.HEIGHT

    def draw() -> Picture:
        with _settings, matplotlib.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)
            figure, file = Figure(size, layout="constrained"), io.BytesIO()
            FigureCanvasSVG(figure)
            plot(ax=figure.add_subplot())
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)  # or saving would draw it all twice
            bare = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(file, format="svg", dpi=150, metadata=bare)
        source = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
        return Picture(source, round(size[0] * _PIXELS), round(size[1] * _PIXELS), title, caption)

    return attempt(title, draw)
