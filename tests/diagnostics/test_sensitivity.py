import numpy as np
import pytest
from studies import study

import limen
from limen.diagnostics import sensitivity as module

NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


def test_each_row_is_that_of_a_direct_fit():
    data, formula = study()
    table = limen.sensitivity(limen.fit(formula, data, "logit"), "treated", "ratio")
    assert table["link"].tolist() == ["probit", "logit", "cloglog"] + ["logit"] * 4
    assert table["fitted"].tolist() == [False, True] + [False] * 5
    for _, row in table.iterrows():
        fit = limen.fit(formula, data, row["link"], distribution=row["distribution"])
        direct = limen.avg_comparisons(fit, variables="treated", comparison="ratio")
        np.testing.assert_allclose(row[NUMBERS].astype(float), direct[NUMBERS].iloc[0])
        assert (row["loglik"], row["aic"]) == pytest.approx((fit.loglik, fit.aic))


def test_the_average_probability_is_robust(ohio):
    table = limen.sensitivity(limen.fit("resp ~ age + smoke + (1 | id)", ohio))
    by_child = ohio.groupby("id")["resp"].mean()
    np.testing.assert_allclose(table["estimate"], by_child.mean(), atol=0.002)
    np.testing.assert_allclose(table["std_error"], by_child.sem(), rtol=0.05)


def test_other_terms_get_the_links_only():
    data, formula = study("nested")
    fit = limen.fit(formula, data)
    table = limen.sensitivity(fit, "x", "slope", by="treated")
    assert table["distribution"].tolist() == ["normal"] * 6
    direct = limen.avg_slopes(fit, variables="x", by="treated")
    np.testing.assert_allclose(table["estimate"][:2], direct["estimate"])


def test_a_failed_model_is_a_row(monkeypatch):
    fit, real = limen.fit(*study()[::-1]), module.fit_design

    def failing(design, link, settings, **options):
        if link.name == "cloglog":
            raise limen.LimenError("No maximum.")
        return real(design, link, settings, **options)

    monkeypatch.setattr(module, "fit_design", failing)
    table = limen.sensitivity(fit, "treated")
    assert table["note"][2] == "No maximum."
    assert table[[*NUMBERS, "aic"]].isna().sum(axis=1).tolist() == [0, 0, 5, 0, 0, 0, 0]


def test_bad_arguments_are_raised():
    fit = limen.fit(*study()[::-1])
    with pytest.raises(limen.LimenError, match="treated"):
        limen.sensitivity(fit, "treatd")
    with pytest.raises(limen.LimenError, match="needs variables"):
        limen.sensitivity(fit, comparison="ratio")


def test_distributions_can_be_chosen(ohio):
    fit = limen.fit("resp ~ age + smoke + (1 | id)", ohio)
    table = limen.sensitivity(fit, distributions=["t"])
    assert table["distribution"].tolist() == ["normal"] * 3 + ["t"]
    with pytest.raises(limen.LimenError, match="Did you mean 'skew'"):
        limen.sensitivity(fit, distributions="skewed")
