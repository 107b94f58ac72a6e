"""Turn a plot into a picture, with no display and no pyplot."""

from __future__ import annotations

import base64
import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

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
_NOT_STYLE = "backend", "backend_fallback", "interactive", "date.epoch"
_PIXELS, _POINTS, _DOTS = 96, 72, 150  # to the inch: in CSS, in SVG, and in an embedded image
_settings = threading.Lock()  # matplotlib has one set for all threads


@contextmanager
def _page_style() -> Iterator[None]:
    """Unlike `rc_context`, put back only what was set here: another thread may set the rest."""
    now: Any = matplotlib.rcParams
    usual = {k: v for k, v in dict.items(matplotlib.rcParamsDefault) if k not in _NOT_STYLE}
    with _settings:
        ours = {k: v for k, v in (usual | _STYLE).items() if now[k] != v}
        theirs = {k: now[k] for k in ours}
        try:
            now.update(ours)
            yield
        finally:
            now.update({k: v for k, v in theirs.items() if now[k] == ours[k]})


class _BrowserText(RendererSVG):
    """Measures a letter that matplotlib's font lacks as an em, since the browser will draw it."""

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        font = get_font(findfont(prop))
        known = "".join(c if font.get_char_index(ord(c)) else "\N{EM DASH}" for c in s)
        return super().get_text_width_height_descent(known, prop, ismath)


def picture(title: str, caption: str, plot: Callable[..., object], rows: int = 0) -> Block:
    """Call `plot(ax=...)` on a private figure, tall enough for so many labelled rows."""
    size = canvas.WIDTH, canvas.height(rows) if rows else canvas.HEIGHT

    def draw() -> Picture:
        with _page_style():
            figure, file = Figure(size, _POINTS, layout="constrained"), io.StringIO()
            bare = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            width, height = (_POINTS * inches for inches in size)
            svg = _BrowserText(width, height, file, image_dpi=_DOTS, metadata=bare)
            FigureCanvasSVG(figure).get_renderer = lambda: svg  # type: ignore[attr-defined]
            plot(ax=figure.add_subplot())
            figure.draw(MixedModeRenderer(figure, *size, _DOTS, svg))  # type: ignore[arg-type]
            svg.finalize()
        source = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue().encode()).decode()
        return Picture(source, round(size[0] * _PIXELS), round(size[1] * _PIXELS), title, caption)

    return attempt(title, draw)
