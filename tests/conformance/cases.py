"""One line for each family and term. Every test of the suite runs on every line."""

import numpy as np
from conformance import oracle
from conformance.oracle import Binomial, Case, Ordered, intercepts, matern, series, slopes, spatial

SITES = {"shape": (50, 2), "family": Binomial(8)}
PLACE = "(east, north)"


def non_normal(name, masses, *truth):
    options = {"distribution": name}
    return Case("(1 | g)", None, truth, "logit", Binomial(20), (150, 3), (3, 3), masses, options)


def with_errors(terms, errors, *truth, effects=(), family=None, shape=(300, 3)):
    own = {"errors": errors, "n_errors": len(truth) - len(effects)}
    return Case(terms, intercepts(*effects), truth, "probit", family or Binomial(), shape, **own)


def nugget(distance, share):
    return share * np.exp(-distance) + (1 - share) * (distance == 0)


# fmt: off
CASES = {
    "none": Case("", intercepts(), (), "cloglog"),
    "intercept": Case("(1 | g)", intercepts("g"), (0.9,), "logit", Binomial(), (100, 6)),
    "slope": Case("(1 + x | g)", slopes, (0.8, 0.5, 0.3)),
    "independent slope": Case("(1 + x || g)", slopes, (0.8, 0.5), "cloglog"),
    "nested": Case("(1 | g/half)", intercepts("g", "g:half"), (0.8, 0.6)),
    "crossed": Case("(1 | g) + (1 | item)", intercepts("g", "item"), (0.8, 0.6), tiny=(2, 4)),
    "ar1": Case("ar1(t | g)", series("t", lambda lag, rho: rho**lag), (0.9, 0.6)),
    "series": Case("exponential(time | g)", series("time", lambda lag, r: np.exp(-lag / r)), (0.9, 2.0)),  # noqa: E501
    "exponential": Case(f"exponential{PLACE}", matern(0.5), (0.9, 0.2), **SITES),
    "matern": Case(f"matern{PLACE}", matern(1.5), (0.9, 0.2), "logit", **SITES),
    "bym2": Case("bym2(g)", oracle.bym2, (0.9, 0.6), "cloglog", Binomial(6), (81, 2), structure=oracle.neighbours),  # noqa: E501
    "related": Case("related(g)", oracle.related, (0.9,), "logit", Binomial(6), (90, 2), structure=oracle.trios),  # noqa: E501
    "whittle": Case("matern(east, north, nu=1)", matern(1), (0.9, 0.2), **SITES),
    "space-time": Case("exponential(east, north, time=year)", oracle.space_time(0.5), (0.9, 0.2, 0.6), "cloglog", Binomial(8), (30, 6), (3, 2)),  # noqa: E501
    "t": non_normal("t", oracle.student, 1.2, 5.0),
    "skew": non_normal("skew", oracle.skew_normal, 1.2, 0.5),
    "mixture": non_normal("mixture", oracle.two_normals, 1.2, 0.3, 0.8),
    "ordered": Case("", intercepts(), (), "logit", Ordered(), (100, 4), (4, 4)),
    "ordered intercept": Case("(1 | g)", intercepts("g"), (0.9,), "cloglog", Ordered(), (100, 6)),
    "ordered slope": Case("(1 + x | g)", slopes, (0.8, 0.5, 0.3), "logit", Ordered(), (100, 8)),
    "ordered nested": Case("(1 | g/half)", intercepts("g", "g:half"), (0.8, 0.6), "probit", Ordered(), (100, 4)),  # noqa: E501
    "ordered crossed": Case("(1 | g) + (1 | item)", intercepts("g", "item"), (0.8, 0.6), "logit", Ordered(), (60, 8), (2, 4)),  # noqa: E501
    "ordered ar1": Case("ar1(t | g)", series("t", lambda lag, rho: rho**lag), (0.9, 0.6), "probit", Ordered(), (200, 6)),  # noqa: E501
    "ordered field": Case(f"exponential{PLACE}", matern(0.5), (0.9, 0.2), "probit", Ordered(), (50, 8)),  # noqa: E501
    "ordered bym2": Case("bym2(g)", oracle.bym2, (0.9, 0.6), "logit", Ordered(), (61, 8), structure=oracle.neighbours),  # noqa: E501
    "free errors": with_errors("errors(t | g)", oracle.free_errors, 0.5, -0.2, 0.3),
    "negative errors": with_errors('errors(t | g, "exchangeable")', oracle.common_errors, -0.25),
    "serial errors": with_errors('(1 | g) + errors(t | g, "ar1")', oracle.serial_errors, 0.9, -0.4, effects=["g"], shape=(120, 4)),  # noqa: E501
    "ordered errors": with_errors('errors(t | g, "ar1")', oracle.serial_errors, 0.6, family=Ordered(), shape=(100, 5)),  # noqa: E501
    "ordered related": Case("related(g)", oracle.related, (0.9,), "probit", Ordered(), (90, 6), structure=oracle.trios),  # noqa: E501
    "new, with a range": Case(f"cauchy{PLACE}", spatial(lambda h: 1 / (1 + h * h)), (0.9, 0.12), **SITES),  # noqa: E501
    "new, with a share too": Case(f"nugget{PLACE}", spatial(nugget), (1.0, 0.3, 0.6), shape=(90, 2), family=Binomial(12)),  # noqa: E501
}
# fmt: on
