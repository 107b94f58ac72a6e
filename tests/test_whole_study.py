"""A study from its labelled Stata file to its predictions, by the library and by the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import limen
from limen.cli import main

FROZEN = Path(__file__).parent / "reference"
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
STUDIES = {
    "ohio.csv": ("resp", "age + smoke + (1 | id)", ["id"]),
    "guimmun.csv": ("immun", "kid2p + momEd + rural + (1 | comm/mom)", ["comm", "mom"]),
}


def write_labelled(data, outcome, groups, path):
    """As a survey is published: codes with labels. A group's label is another group's code."""
    coded, labels = data.copy(), {outcome: {0: "No", 1: "Yes"}}
    for name in data:
        if name in groups or not pd.api.types.is_numeric_dtype(data[name]):
            codes, levels = pd.factorize(data[name], sort=True)
            words = map(str, range(len(levels), 0, -1)) if name in groups else levels
            coded[name], labels[name] = codes + 1, dict(enumerate(words, 1))
    coded.to_stata(path, write_index=False, value_labels=labels)


@pytest.mark.parametrize("name", STUDIES)
def test_the_library_and_the_commands_agree(name, shared_data, tmp_path, monkeypatch, capsys):
    pytest.importorskip("pyreadstat")
    data, (outcome, terms, groups) = shared_data(name), STUDIES[name]
    formula = f"{outcome} ~ {terms}"
    monkeypatch.chdir(tmp_path)
    write_labelled(data, outcome, groups, "study.dta")

    plain, fit = limen.fit(formula, data), limen.fit(formula, "study.dta")
    limen.report(fit, "library.html")
    fit.save("library.limen", groups=True)
    outputs = ["--report", "command.html", "--save", "command.limen", "--save-groups", "--json"]
    capsys.readouterr()
    assert main(["fit", "study.dta", formula, *outputs]) == 0
    printed = json.loads(capsys.readouterr().out)
    effects = [row["estimate"] for row in printed.pop("average_effects")]
    assert printed == json.loads(json.dumps(fit.to_dict()))
    np.testing.assert_allclose(effects, limen.avg_comparisons(fit).estimate, atol=1e-3)
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-4)
    tables = [
        [part.partition("</table>")[0] for part in page.read_text("utf-8").split("<table")[1:]]
        for page in (Path("library.html"), Path("command.html"))
    ]
    assert tables[0] and tables[0] == tables[1]

    for target in ("population", "specific"):
        expected = limen.predictions(fit, target=target)[COLUMNS]
        np.testing.assert_allclose(expected.estimate, plain.predict(target=target), atol=1e-4)
        for model in ("library.limen", "command.limen"):
            assert main(["predict", model, "study.dta", "--target", target, "-o", "out.csv"]) == 0
            loaded = limen.predictions(limen.load(model), "study.dta", target=target)
            np.testing.assert_allclose(loaded[COLUMNS], expected, atol=1e-6)
            np.testing.assert_allclose(pd.read_csv("out.csv")[COLUMNS], expected, atol=1e-6)


@pytest.mark.parametrize("revisited", [False, True])
def test_a_lasting_fields_icc_counts_only_what_two_years_share(revisited):
    rng, year = np.random.default_rng(0), np.repeat([1, 2, 3], 20)
    places = np.tile(rng.random((20, 2)), (3, 1)) if revisited else rng.random((60, 2))
    data = pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "year": year})
    lasting, yearly = "matern(x, y)", "matern(x, y | year)"
    variances = {lasting: {"sd": 0.8, "range": 0.3}, yearly: {"sd": 0.5, "range": 0.1}}
    model = limen.from_estimates(
        f"ill ~ 1 + {lasting} + {yearly}", data, [-0.5], variances, link="probit"
    )
    with pytest.warns(limen.LimenWarning, match="no intervals"):
        found = limen.icc(model).query("scale == 'liability'").set_index("term").estimate
    total = 1 + 0.8**2 + 0.5**2
    assert found[lasting] == pytest.approx(0.8**2 / total)
    assert found[yearly] == pytest.approx((0.8**2 + 0.5**2) / total)


def labelled_groups(path, words):
    """Thirty groups, whose labels are words or else other groups' codes."""
    rng, group = np.random.default_rng(1), np.repeat(np.arange(30), 9)
    data = pd.DataFrame({"id": group + 1, "x": rng.normal(size=270)})
    data["y"] = (rng.normal(size=30)[group] + 0.5 * data.x > rng.normal(size=270)).astype(int)
    labels = {k + 1: f"p{k}" if words else str(30 - k) for k in range(30)}
    data.to_stata(path, write_index=False, value_labels={"id": labels})


@pytest.mark.parametrize("labels", ["words", "numbers"])
def test_a_format_1_model_finds_its_labelled_groups(labels, tmp_path):
    """The files are limen 0.2.0's fit of `y ~ x + (1 | id)`, and its own rows' predictions."""
    pytest.importorskip("pyreadstat")
    labelled_groups(study := tmp_path / "study.dta", labels == "words")
    path = FROZEN / f"format_1_{labels}.limen"
    expected = json.loads((FROZEN / "format_1_labelled.json").read_text())[labels]
    limen.load(path).save(tmp_path / "again.limen", groups=True)
    for model in (path, tmp_path / "again.limen"):
        found = limen.load(model).predict(study, target="specific")
        np.testing.assert_allclose(found[::9], expected, atol=1e-6)
        options = ["--target", "specific", "-o", str(tmp_path / "out.csv")]
        assert main(["predict", str(model), str(study), *options]) == 0
        np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").estimate, found, atol=1e-6)
