import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import limen
from limen.cli import main
from limen.cli.output import number, print_json


@pytest.fixture
def run(capsys):
    def run(line, *more):
        assert main([*line.split(), *more]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in line else text

    return run


def test_marginal(run):
    text = run("marginal --eta 0.8 --variance 0.36")
    assert "0.7536" in text
    assert "0.7881" in text
    found = run("marginal --probability 0.01 --sd 2 --link logit --json")
    assert found["marginal_probability"] == approx(0.01)
    assert found["eta"] == limen.conditional_predictor(0.01, variance=4, link="logit")


def test_negative_numbers_in_any_notation(run):
    assert run("marginal --eta -1e-3 --sd 1 --json")["eta"] == -0.001


def test_correlation_from_the_field_and_back(run):
    model = "correlation --eta1 -1 --eta2 0.5 --variance 2 --link cloglog --json"
    found = run(f"{model} --field-correlation 0.8")
    exact = limen.pair(-1, 0.5, variance1=2, variance2=2, field_correlation=0.8, link="cloglog")
    assert found["joint"] == exact.joint
    back = run(f"{model} --response-correlation {found['response_correlation']}")
    assert back["field_correlation"] == approx(0.8)


def test_correlation_from_probabilities(run):
    text = run("correlation --p 0.5 --liability-correlation 0.5")
    assert "0.3333" in text
    assert "-1 and 1" in text
    found = run("correlation --p1 0.1 --p2 0.3 --response-correlation 0.2 --json")
    assert found["field_correlation"] is None
    expected = limen.liability_correlation(0.1, 0.3, response_correlation=0.2)
    assert found["liability_correlation"] == approx(expected)


def test_simulate(run, tmp_path):
    line = "simulate --n 50 --p 0.2 0.3 0.4 --response-correlation 0.2 -0.1 0 --seed 1"
    matrix = [[1, 0.2, -0.1], [0.2, 1, 0], [-0.1, 0, 1]]
    expected = limen.simulate_binary(50, [0.2, 0.3, 0.4], response_correlation=matrix, seed=1)
    text = run(line)
    assert pd.read_csv(io.StringIO(text)).to_numpy().tolist() == expected.tolist()
    assert run(line + " --json")["draws"] == expected.tolist()
    assert run(line, "--output", str(tmp_path / "y.csv")) == ""
    assert (tmp_path / "y.csv").read_text() == text


def test_ordered_outcomes(run):
    line = "marginal --eta 0.8 --variance 0.36 --thresholds -1 0"
    assert run(line + " --cumulative --json")["marginal_probability"][1] == approx(0.7536, abs=5e-5)
    assert "P(Y = 2)" in run(line)
    line = "correlation --categories1 0.25 0.5 0.25 --categories2 0.5 0.5"
    assert "-0.7071 and 0.7071" in run(line + " --liability-correlation 0.5")
    response = run(line + " --liability-correlation 0.5 --json")["response_correlation"]
    back = run(f"{line} --response-correlation {response} --json")
    assert back["liability_correlation"] == approx(0.5)
    line = "simulate -n 50 --categories .2 .3 .5 --categories .6 .4 --seed 1"
    line += " --response-correlation 0.3"
    p = [[0.2, 0.3, 0.5], [0.6, 0.4]]
    expected = limen.simulate_ordered(50, p, response_correlation=0.3, seed=1)
    assert pd.read_csv(io.StringIO(run(line))).to_numpy().tolist() == expected.tolist()
    assert run(line + " --json")["observed_p"][0][2] == np.mean(expected[:, 0] == 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("marginal --eta 0 --variance -1", "variance is -1"),
        ("marginal --eta 0 --sd 1 --link logti", "Did you mean 'logit'"),
        ("marginal --probability 0.2 --sd 1 --thresholds 0 1", "give --eta"),
        ("correlation --categories .5 .5 --sd 1 --liability-correlation 0", "Leave out --sd"),
        ("correlation --p1 0.1 --p2 0.5 --response-correlation 0.9", "0.333333"),
        ("correlation --p1 0.1 --liability-correlation 0.9", "Outcome 2 needs"),
        ("correlation --eta 0 --sd 1 --variance 1 --field-correlation 1", "got --variance, --sd"),
        ("correlation --eta 0 --field-correlation 1", "--variance or --sd"),
        ("simulate --n 5 --p 0.5 0.5 0.5 --response-correlation 0.1 0.2", "Got 2 correlations"),
    ],
)
def test_bad_input_exits_2(line, message, capsys):
    assert main(line.split()) == 2
    out, error = capsys.readouterr()
    assert not out
    assert message in error


def test_json_is_strict(capsys):
    frame = pd.DataFrame({"x": [1.5, np.nan], "n": pd.array([1, None], dtype="Int64")})
    print_json({"rows": frame, "array": np.array([np.inf, 2]), "flag": np.True_, "n": np.int8(3)})
    assert json.loads(capsys.readouterr().out) == {
        "rows": [{"x": 1.5, "n": 1}, {"x": None, "n": None}],
        "array": [None, 2],
        "flag": True,
        "n": 3,
    }


def test_a_near_certainty_is_not_printed_as_one():
    assert [number(x) for x in (0.99999987, 1.0, 1.234567e-9)] == ["0.99999987", "1", "1.235e-09"]


def test_help_imports_nothing_heavy():
    code = "import sys, limen.cli.correlation, limen.cli.marginal, limen.cli.simulate; "
    code += "sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
