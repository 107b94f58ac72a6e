"""A labelled file is read in one way for fitting and for prediction."""

import numpy as np
import pandas as pd
import pytest

import limen
from limen.cli import main

pyreadstat = pytest.importorskip("pyreadstat")
PEOPLE = 30
NUMERALS = {"arm": {1: "3", 2: "2", 3: "1"}, "id": {k + 1: str(PEOPLE - k) for k in range(PEOPLE)}}
WORDS = {"arm": {1: "low", 2: "mid", 3: "high"}, "id": {k + 1: f"p{k}" for k in range(PEOPLE)}}
SHARED = {"wave": {1: "30", 2: "20", 4: "10"}, "y": {1: "0", 2: "1"}, "old": {0: "no", 1: "yes"}}
FORMULA = "y ~ arm + C(old) + log(wave) + (1 | id)"


@pytest.fixture(params=[("dta", NUMERALS), ("sav", WORDS)], ids=["numerals", "words"])
def study(request, tmp_path):
    """The codes, their labels, a function that saves such data, and the model fitted to them."""
    kind, meanings = request.param
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(PEOPLE), 9)
    data = pd.DataFrame({"id": person + 1, "arm": person % 3 + 1, "old": person % 2})
    data["wave"] = np.tile([1, 2, 4], 3 * PEOPLE)
    data["y"] = 1 + (data.arm - 2 + rng.normal(size=PEOPLE)[person] > rng.normal(size=len(data)))

    def save(name, frame, labels):
        labels = {column.upper(): values for column, values in labels.items()}
        write, path = getattr(pyreadstat, f"write_{kind}"), str(tmp_path / f"{name}.{kind}")
        write(frame.rename(columns=str.upper), path, variable_value_labels=labels)
        return path

    path = save("all", data, meanings | SHARED)
    return data, meanings, save, path, limen.fit(FORMULA, path)


def test_the_fitted_file_predicts_the_fitted_rows(study, tmp_path):
    data, _, _, path, fit = study
    expected = fit.predict(target="specific")
    coded = limen.fit(FORMULA.replace("arm", "C(arm)"), data.assign(y=data.y - 1))
    np.testing.assert_allclose(expected, coded.predict(target="specific"), atol=1e-5)
    fit.save(model := str(tmp_path / "m.limen"), groups=True)
    assert main(["predict", model, path, "--target", "specific", "-o", f"{tmp_path}/o.csv"]) == 0
    for found in (
        fit.predict(path, target="specific"),
        limen.predictions(fit, path, target="specific").estimate,
        pd.read_csv(tmp_path / "o.csv").estimate,
    ):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_recoded_subset_and_its_csv_find_the_same_people(study, tmp_path):
    data, meanings, save, _, fit = study
    part = data[data.id > 20]
    expected = fit.predict(target="specific")[part.index]
    recoded = {name: {40 - code: text for code, text in m.items()} for name, m in meanings.items()}
    path = save("part", part.assign(id=40 - part.id, arm=40 - part.arm), recoded | SHARED)
    spelt = part.assign(**{name: part[name].map(m) for name, m in meanings.items()})
    spelt.to_csv(tmp_path / "part.csv", index=False)
    for source in path, tmp_path / "part.csv":
        np.testing.assert_allclose(fit.predict(source, target="specific"), expected, atol=1e-9)


def test_a_subset_coded_0_and_1_keeps_its_labels(study):
    data, meanings, save, _, fit = study
    part = data[data.id <= 2]
    recoded = {name: {2 - code: m[code] for code in (1, 2)} for name, m in meanings.items()}
    path = save("two", part.assign(id=2 - part.id, arm=2 - part.arm), recoded | SHARED)
    expected = fit.predict(target="specific")[part.index]
    for found in (
        fit.predict(path, target="specific"),
        limen.predictions(fit, path, target="specific").estimate,
    ):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:In the new data")
def test_one_person_without_a_label_leaves_the_others_found(study):
    data, meanings, save, _, fit = study
    path = save("more", data.assign(id=data.id.replace(1, 99)), meanings | SHARED)
    found, expected = (fit.predict(source, target="specific") for source in (path, None))
    np.testing.assert_allclose(found[9:], expected[9:], atol=1e-9)
