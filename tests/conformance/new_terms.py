"""Covariance structures that limen does not have, each written as one short class."""

import numpy as np

from limen.parameters import DISTANCE, SHARE
from limen.terms import KINDS, Process


class Cauchy(Process):
    keyword = "cauchy"

    def correlation(self, values, distance):
        return 1 / (1 + (distance / values[1]) ** 2)


class Nugget(Process):
    keyword = "nugget"
    decay_parameters = (("range", DISTANCE), ("share", SHARE))

    def correlation(self, values, distance):
        return np.where(distance > 0, values[2] * np.exp(-distance / values[1]), 1.0)


class Restated(Process):
    keyword = "restated"

    def correlation(self, values, distance):
        return np.exp(-distance / values[1])


# Defining them registered them. Other tests must see only limen's own.
NEW_KINDS = {kind.keyword: KINDS.pop(kind.keyword) for kind in (Cauchy, Nugget, Restated)}
