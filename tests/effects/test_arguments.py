"""Arguments as people write them."""

import numpy as np
import pandas as pd
import pytest
from studies import study

import limen


@pytest.fixture(scope="module")
def fitted():
    data, formula = study(groups=40)
    data = data.assign(region=data.g % 2, share=1.0 + data.g % 3).set_axis(data.index[::-1])
    data.loc[3, "x"] = np.nan
    with pytest.warns(limen.LimenWarning):
        return data.dropna(subset="x"), limen.fit(formula, data)


@pytest.mark.skipif(int(pd.__version__.split(".")[0]) < 3, reason="needs copy-on-write")
def test_columns_outside_the_formula(fitted, tmp_path):
    data, fit = fitted
    options = {"by": "region", "weights": "share"}
    expected = [
        np.average(fit.predict(part), weights=part.share) for _, part in data.groupby("region")
    ]
    np.testing.assert_allclose(limen.avg_predictions(fit, **options).estimate, expected)
    fit.save(tmp_path / "m.limen", data=True)
    with pytest.raises(limen.LimenError, match="no column"):
        limen.avg_predictions(limen.load(tmp_path / "m.limen"), **options)


def test_icc_by(fitted):
    data, fit = fitted
    table = limen.icc(fit, by="treated", target="population")
    for value, part in table.groupby("treated"):
        expected = limen.icc(fit, data[data.treated == value])
        pd.testing.assert_frame_equal(part.drop(columns="treated").reset_index(drop=True), expected)


@pytest.mark.parametrize("analysis", ["icc", "correlogram", "marginal_coefficients"])
def test_analyses_of_the_population_alone(fitted, analysis):
    with pytest.raises(limen.LimenError, match="no target='typical'"):
        getattr(limen, analysis)(fitted[1], target="typical")


def test_specific_needs_the_group_column(fitted):
    data, fit = fitted
    renamed = data.rename(columns={"g": "cluster"})
    for analysis in (limen.Fit.predict, limen.predictions, limen.avg_comparisons, limen.slopes):
        with pytest.raises(limen.LimenError, match="needs the column 'g'"):
            analysis(fit, newdata=renamed, target="specific")
    with pytest.raises(limen.LimenError, match="not a random term"):
        fit.predict(data, "specific", given=3)


def test_one_row_as_plain_values(fitted):
    fit = fitted[1]
    assert fit.predict({"x": 1.0, "treated": 1}) == fit.predict({"x": [1.0], "treated": [1]})
