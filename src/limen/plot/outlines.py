"""The borders that a map is cut to. Shapely is optional, and whoever has shapes has it."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from limen._numerics.arrays import Floats
from limen.errors import LimenError
from limen.plot.canvas import INK


def shapes(outline: Any) -> Any:
    """An array of the single polygons in a GeoDataFrame, a GeoSeries or a geometry."""
    if not hasattr(geometry := getattr(outline, "geometry", outline), "geom_type"):
        raise LimenError(
            f"outline must be a GeoDataFrame or a shapely polygon, not {type(outline).__name__}. "
            'Read the shapes with geopandas, from pip install "limen[maps]".'
        )
    import shapely

    parts = shapely.get_parts(np.array(geometry))
    parts = parts[~shapely.is_empty(parts)]
    if (kinds := {part.geom_type for part in parts}) != {"Polygon"}:
        found = min(kinds - {"Polygon"}, default="no shape")
        raise LimenError(f"outline must hold only polygons, and it has {found}.")
    return shapely.normalize(parts)  # so that holes wind against their shells


def limits(polygons: Any) -> Floats:
    """A row for each coordinate: the ends of the box around them."""
    corners = np.reshape([polygon.bounds for polygon in polygons], (-1, 2))
    return np.column_stack([corners.min(axis=0), corners.max(axis=0)])


def cut(ax: Axes, image: AxesImage, polygons: Any, centres: list[Floats]) -> None:
    """Draw the borders, hide what is outside, and spend the colours on what is inside."""
    import shapely

    values: np.ma.MaskedArray = np.ma.asarray(image.get_array())
    cells = shapely.points(*np.meshgrid(*centres))
    inside = values.filled(np.nan).ravel()[
        shapely.STRtree(cells.ravel()).query(polygons, "intersects")[1]
    ]
    if np.isnan(inside).all():
        raise LimenError(
            "No cell of the map is inside outline. Give it in the field's coordinates."
        )
    image.set_clim(np.nanmin(inside), np.nanmax(inside))
    rings = (Path(shapely.get_coordinates(r), closed=True) for r in shapely.get_rings(polygons))
    border = PathPatch(Path.make_compound_path(*rings), fill=False, color=INK, linewidth=0.7)
    ax.add_artist(border)
    image.set_clip_path(border)
