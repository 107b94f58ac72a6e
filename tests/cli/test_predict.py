import csv
import errno
import io
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import study

import limen
from limen.cli import main

NEW = "name,g,x,treated,size\n=1+1,007,1.50,1,1.2E+15\nb,3,,0,2\nc,3,-0.0,0,3\n"


@pytest.fixture
def folder(tmp_path, monkeypatch, capsys):
    data, formula = study(groups=30)
    data.assign(g=data.g.astype(str).replace("7", "007")).to_csv(tmp_path / "old.csv", index=False)
    (tmp_path / "new.csv").write_text(NEW)
    monkeypatch.chdir(tmp_path)
    assert main(["fit", "old.csv", formula, "--save", "m.limen", "--save-groups"]) == 0
    capsys.readouterr()
    return tmp_path


@pytest.mark.parametrize("target", ["population", "typical", "specific"])
def test_predictions_follow_the_columns_as_typed(folder, target):
    given = ["--given", "g"] * (target == "specific")
    assert main(["predict", "m.limen", "new.csv", "--target", target, *given, "-o", "out.csv"]) == 0
    header, *rows = csv.reader(io.StringIO((folder / "out.csv").read_text()))
    assert header[5:] == ["estimate", "std_error", "conf_low", "conf_high"]
    assert rows[0][:4] == ["'=1+1", "007", "1.50", "1"] and rows[1][5:] == [""] * 4
    expected = limen.predictions(limen.fit(study()[1], "old.csv"), "new.csv", target=target)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[header[5:]], expected[header[5:]])


GRID = """region,lon,lat,people,x,treated,note
01,190.5,10,100,0.5,1,=1+1
01,20,-5.25,300,-1,0,</script>
002,,3,50,0,0,é
"""


@pytest.mark.parametrize("by", [["region"], []])
def test_weighted_averages_by_group(folder, by):
    (folder / "grid.csv").write_text(GRID, encoding="utf-8")
    start = ["predict", "m.limen", "grid.csv", "--exceedance", "0.3", "-o"]
    assert main([*start, "rows.csv"]) == 0
    assert main([*start, "means.csv", "--weights", "people", "--by", *by]) == 0
    rows, means = (pd.read_csv(f, dtype={"region": str}) for f in ("rows.csv", "means.csv"))
    for mean in means.itertuples():
        own = rows[rows.region == mean.region] if by else rows
        assert mean.estimate == pytest.approx(np.average(own.estimate, weights=own.people))
    assert len(means) == 1 + len(by)
    for table in (rows, means):
        assert ((table.exceedance > 0.5) == (table.estimate > 0.3)).all()


def test_geojson_has_points_and_keeps_text(folder, capsys):
    (folder / "grid.csv").write_text(GRID, encoding="utf-8")
    start, named = ["predict", "m.limen", "grid.csv", "-o", "p.geojson"], ["--coordinates", "lon"]
    for more, message in (
        ([], "--coordinates LONGITUDE"),
        ([*named, "people"], "in degrees"),
        ([*named, "north"], "'north'"),
        ([*named, "lat", "--by", "region"], "'lon' to --by"),
    ):
        assert main(start + more) and message in capsys.readouterr().err
    assert main([*start, *named, "lat"]) == 0
    features = json.loads((folder / "p.geojson").read_bytes())["features"]
    places = [f["geometry"] and f["geometry"]["coordinates"] for f in features]
    assert places == [[-169.5, 10], [20, -5.25], None]
    table = pd.DataFrame([f["properties"] for f in features])
    assert table.note.tolist() == ["=1+1", "</script>", "é"] and table.region[0] == "01"
    np.testing.assert_allclose(table.estimate, limen.load("m.limen").predict("grid.csv"))
    assert table.people.sum() == 450


def test_geojson_takes_its_places_from_a_field_in_degrees(folder):
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"lon": rng.random(30), "lat": 50 + rng.random(30)})
    sites.assign(y=rng.binomial(20, 0.1 + 0.7 * sites.lon)).to_csv("s.csv", index=False)
    limen.fit("cbind(y, 20 - y) ~ exponential(lon, lat, lonlat=True)", "s.csv").save("f.limen")
    assert main(["predict", "f.limen", "s.csv", "-o", "s.geojson"]) == 0
    features = json.loads((folder / "s.geojson").read_bytes())["features"]
    np.testing.assert_allclose([f["geometry"]["coordinates"] for f in features], sites)


def test_pipes_and_a_second_pass(folder, monkeypatch, capsys):
    assert main(["predict", "m.limen", "new.csv"]) == 0
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(capsys.readouterr().out.encode())))
    assert main(["predict", "m.limen", "-"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table.estimate.equals(table.input_estimate)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "m.limen", "new.csv", "--output", "./new.csv"], "overwrite an input"),
        (["predict", "m.limen", "new.csv", "--output", "m.limen"], "overwrite an input"),
        (["predict", "new.csv", "m.limen"], "not a limen model"),
        (["predict", "m.limen", "new.csv", "--target", "usual"], "Unknown target"),
        (["fit", "new.csv", "not a formula", "--save", "new.csv"], "overwrite an input"),
        (["fit", "new.csv", "not a formula", "--save", "no/m.limen"], "folder does not exist"),
    ],
)
def test_refusals(folder, capsys, arguments, message):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err and (folder / "new.csv").read_text() == NEW


@pytest.mark.parametrize("note", ["plain", '"a, b"'])
def test_cells_pass_through_untouched(folder, note):
    lines = [
        "g,x,treated,id,note",
        "3,NA,1,123456789012345678901, padded ",
        f"3,1.50,0,1.2E+15,{note}",
        "007,.,0,NA,None",
    ]
    (folder / "typed.csv").write_text("\n".join(["A title", "", *lines]))
    assert main(["predict", "m.limen", "typed.csv", "-o", "out.csv"]) == 0
    written = (folder / "out.csv").read_text().splitlines()
    assert [line.rsplit(",", 4)[0] for line in written] == lines
    assert [line.endswith(",") for line in written[1:]] == [True, False, True]


def test_a_negative_number_with_a_decimal_comma_is_no_formula(folder, capsys):
    (folder / "commas.csv").write_text("g;x;treated\n3;-1,5;1\n")
    assert main(["predict", "m.limen", "commas.csv"]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith('3,"-1,5",1,0.')


def test_redirected_output_is_utf8_whatever_the_locale(folder):
    (folder / "new.csv").write_text(NEW.replace("=1+1", "東京"), encoding="utf-8")
    command = [sys.executable, "-m", "limen", "predict", "m.limen", "new.csv"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.stdout.decode().splitlines()[1].startswith("東京,007,")


@pytest.mark.parametrize(
    ("extension", "library", "read"),
    [
        ("TSV", "pandas", lambda path: pd.read_csv(path, sep="\t", dtype={"g": str})),
        ("csv.gz", "pandas", lambda path: pd.read_csv(path, dtype={"g": str})),
        ("parquet", "pyarrow", pd.read_parquet),
        ("feather", "pyarrow", pd.read_feather),
        ("dta", "pandas", pd.read_stata),
        ("xlsx", "openpyxl", lambda path: pd.read_excel(path, engine="openpyxl", dtype={"g": str})),
    ],
)
def test_the_extension_names_the_format(folder, extension, library, read):
    pytest.importorskip(library)
    assert main(["predict", "m.limen", "new.csv", "-o", f"out.{extension}"]) == 0
    table = read(f"out.{extension}")
    assert table.g.tolist() == ["007", "3", "3"] and table.x[0] == 1.5
    assert table.name[0] == "'" * (extension in ("TSV", "csv.gz", "xlsx")) + "=1+1"
    expected = limen.load("m.limen").predict("new.csv")
    assert table.estimate.tolist() == pytest.approx(expected, rel=1e-14, nan_ok=True)


def test_another_format_is_refused_before_any_work(tmp_path, capsys):
    assert main(["predict", "absent.limen", "absent.csv", "-o", f"{tmp_path}/o.gpkg"]) == 2
    assert "does not write .gpkg" in capsys.readouterr().err and not os.listdir(tmp_path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_line(folder):
    command = [sys.executable, "-m", "limen", "predict", "m.limen", "new.csv"]
    with open("/dev/full", "w") as full:
        buffered = os.environ | {"PYTHONUNBUFFERED": "", "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=buffered)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 2 and line.startswith("limen: error: Cannot write")


def test_a_closed_windows_pipe_is_one_line(folder, monkeypatch, capsys):
    class Closed(io.StringIO):
        def write(self, text):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", Closed())
    assert main(["predict", "m.limen", "new.csv"]) == 2
    assert capsys.readouterr().err == "limen: error: Cannot write the output: Invalid argument.\n"


def test_joint_probabilities_have_a_row_for_each_unit(folder, capsys):
    (folder / "units.csv").write_text("home,g,x,treated\n01,a,0,0\n01,a,1,0\n1,b,0,1\n1,c,2,1\n")
    fit, new = limen.load("m.limen"), pd.read_csv("units.csv", dtype={"home": str})
    command = ["predict", "m.limen", "units.csv", "--by", "home", "-o", "out.csv"]
    for words, event in [(["--joint", "any"], "any"), (["--pattern", "0", "."], [0, None])]:
        assert main([*command, *words]) == 0
        found = pd.read_csv("out.csv", dtype={"home": str})
        expected = limen.joint_probability(fit, new, by="home", event=event)
        pd.testing.assert_frame_equal(found, expected[found.columns], check_dtype=False)
    assert main([*command, "--above", "1"]) != 0
    assert "--joint" in capsys.readouterr().err
