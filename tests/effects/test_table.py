"""The average effects that `limen fit` prints."""

import json

import pytest
from studies import study

import limen
from limen.cli import main
from limen.effects import average_table as table


@pytest.fixture
def path(tmp_path):
    study(groups=60)[0].to_csv(tmp_path / "study.csv", index=False)
    return str(tmp_path / "study.csv")


def test_text_and_json(path, capsys):
    formula = "y ~ x + treated + (1 | g)"
    right = limen.avg_slopes(limen.fit(formula, path)).estimate.tolist()
    main(["fit", path, formula, "--json"])
    rows = json.loads(capsys.readouterr().out)["average_effects"]
    assert [row["estimate"] for row in rows] == pytest.approx(right)
    main(["fit", path, formula])
    section = capsys.readouterr().out.split("Average effects")[1]
    assert all(f"{value:.4f}" in section for value in right)


def test_a_factor_of_many_levels_is_left_out(path, capsys):
    main(["fit", path, "y ~ C(item) + (1 | g)", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["average_effects"] == []
    assert "item, which has 20 levels" in summary["notes"][-1]


def test_a_failure_becomes_a_note(path, capsys, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(table, "tabulate", fail)
    assert not main(["fit", path, "y ~ x + (1 | g)"])
    assert "no average effect of x: no room" in capsys.readouterr().out
