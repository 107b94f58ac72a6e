"""`structure=`, through a term that is a random intercept by another name."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import limen
from limen.data.labels import read_labels
from limen.data.sample import Structure
from limen.io import read_table
from limen.terms import KINDS, Structured


class Listed(Structured):
    keyword, description = "listed", "independent effects"

    @classmethod
    def read(cls, source, column, labels):
        return Structure(read_labels(column, read_table(source).g).levels, {"unused": np.ones(2)})

    def check_structure(self):
        pass

    def entries(self, first, second):
        return 1.0 * (first == second)


del KINDS["listed"]
FORMULA = "cbind(y, 9 - y) ~ x + listed(g)"
LABELS = pd.DataFrame({"g": [f"secret{i}" for i in range(42)]})


@pytest.fixture(autouse=True)
def kind(monkeypatch):
    monkeypatch.setitem(KINDS, "listed", Listed)


@pytest.fixture
def data():
    rng, g = np.random.default_rng(0), np.arange(80) // 2
    x = rng.normal(size=80)
    y = rng.binomial(9, 1 / (1 + np.exp(-x - rng.normal(size=40)[g])))
    return pd.DataFrame({"g": LABELS.g.to_numpy()[g], "x": x, "y": y})


@pytest.mark.parametrize("solver", ["dense", "sparse"])
def test_it_matches_the_random_intercept_and_has_nodes_without_data(data, solver):
    fit = limen.fit(FORMULA, data, structure={"g": LABELS}, vcov="model", solver=solver)
    plain = limen.fit("cbind(y, 9 - y) ~ x + (1 | g)", data, vcov="model")
    np.testing.assert_allclose(fit.parameters, plain.parameters, atol=2e-3)
    effects = fit.random_effects.set_index("level").estimate
    assert set(effects.index) == set(LABELS.g) and effects["secret41"] == 0
    new = {"g": ["secret41"], "x": [0.3]}
    assert fit.predict(new, "specific") == pytest.approx(fit.predict(new))
    given = fit.coefficients, fit.variance_components
    made = limen.from_estimates(FORMULA, data, *given, link="probit", structure={"g": LABELS})
    assert made.loglik == pytest.approx(fit.loglik, abs=0.01)


def test_the_structure_is_saved_only_with_the_groups(data, tmp_path):
    LABELS.to_csv(source := tmp_path / "labels.csv", index=False)
    fit, path = limen.fit(FORMULA, data, structure={"g": source}), tmp_path / "m.limen"
    assert fit.info.options == {"structure": {"g": "labels.csv"}}
    with pytest.raises(limen.LimenError):
        fit.save(source)
    fit.save(path)
    assert b"secret" not in path.read_bytes()
    assert not [name for name in zipfile.ZipFile(path).namelist() if "structure" in name]
    loaded = limen.load(path)
    assert str(loaded.summary()) == str(fit.summary())
    np.testing.assert_allclose(loaded.predict(data), fit.predict())
    with pytest.raises(limen.LimenError, match="groups=True"):
        limen.correlations(loaded, data[:1], data[1:2])
    for keep in ("groups", "data"):
        fit.save(path, **{keep: True})
        found = limen.load(path).predict(data, "specific")
        np.testing.assert_allclose(found, fit.predict(target="specific"))


def test_what_is_missing_or_spare_is_named(data):
    for structure, message in [
        (None, "needs structure="),
        (LABELS, "is a dict"),
        ({"g": LABELS.drop(7)}, "'secret7' is in column 'g' but not in its structure"),
        ({"g": LABELS, "h": LABELS}, "names 'h'"),
    ]:
        with pytest.raises(limen.LimenError, match=message):
            limen.fit(FORMULA, data, structure=structure)


def test_its_nodes_are_not_independent_clusters(data):
    for options in ({"vcov": "robust"}, {"cluster": "g"}):
        with pytest.raises(limen.LimenError):
            limen.fit(FORMULA, data, structure={"g": LABELS}, **options)
