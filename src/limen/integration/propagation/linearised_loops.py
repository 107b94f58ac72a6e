"""The site-by-site half of propagation's linearised fixed-point equations.

Matrices have a row for each site, and a column for each coefficient, then for each parameter of
the terms, then for the pending update. `sites` has the rows named below.
"""

from limen._numerics.arrays import Floats
from limen._numerics.compile import kernel

PRECISION, CAVITY_VARIANCE, THIRD, FOURTH, PENDING_SLOPE, PENDING_PRECISION = range(6)


@kernel
def update_cavities(
    sites: Floats,
    covariates: Floats,
    direct_variance: Floats,
    coupled: Floats,
    share: float,
    spread: Floats,
    slope_change: Floats,
) -> float:
    """Move the cavity variances (`spread`) a `share` of the way to what the other sites imply,
    and fill the slope changes that follow. Returns that move's squared size, relative to them."""
    p, last = covariates.shape[1], slope_change.shape[1] - 1
    moved, total = 0.0, 1e-300
    for i in range(len(slope_change)):
        tau, v = sites[PRECISION, i], sites[CAVITY_VARIANCE, i]
        widen = 1.0 + tau * v
        third, fourth = sites[THIRD, i] * widen, sites[FOURTH, i] * widen * widen
        change = size = 0.0
        for c in range(last + 1):
            own, direct = 0.0, 0.0
            if c < p:
                own = -tau * covariates[i, c]
            elif c < last:
                direct = direct_variance[c - p, i]
            else:
                own = sites[PENDING_SLOPE, i]
            gap = (direct - coupled[i, c]) * widen * widen - spread[i, c]
            spread[i, c] += share * gap
            slope_change[i, c] = own = own + 0.5 * third * spread[i, c]
            change, size = change + gap * gap, size + own * own
        moved += change * (third * third + fourth * fourth * v) * v / widen
        total += size * v / widen
    return moved / total


@kernel
def update_sites(
    sites: Floats,
    curvature_by: Floats,
    direct_mean: Floats,
    spread: Floats,
    slope_change: Floats,
    mean: Floats,
    shift: Floats,
    precision: Floats,
) -> None:
    """Complete `mean`, which holds the slope changes' effect. Fill the cavities' `shift`, beyond
    what their spread explains, and the changes in precision."""
    p, last = curvature_by.shape[1], slope_change.shape[1] - 1
    for i in range(len(slope_change)):
        v = sites[CAVITY_VARIANCE, i]
        widen = 1.0 + sites[PRECISION, i] * v
        third, fourth = sites[THIRD, i] * widen * widen, sites[FOURTH, i] * widen * widen
        for c in range(last + 1):
            own = 0.0
            if c < p:
                own = curvature_by[i, c] * widen * widen
            elif c < last:
                mean[i, c] += direct_mean[c - p, i]
            else:
                own = sites[PENDING_PRECISION, i]
            shift[i, c] = widen * mean[i, c] - v * slope_change[i, c]
            precision[i, c] = own - third * shift[i, c] - 0.5 * fourth * spread[i, c]
