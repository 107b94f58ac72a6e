"""Files and frames that carry types of their own."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pytest

from limen.errors import DataError
from limen.formula import build_design
from limen.io import read_table


@pytest.fixture
def saved(tmp_path):
    def save(kind, columns, **options):
        write = getattr(pytest.importorskip("pyreadstat"), f"write_{kind}")
        write(pd.DataFrame(columns), str(tmp_path / "data"), **options)
        return tmp_path / "data"

    return save


@pytest.mark.parametrize(
    ("kind", "display", "stored", "meant"),
    [
        ("sav", "TIME8", 108_000, timedelta(hours=30)),
        ("sav", "DTIME11", 108_000, timedelta(hours=30)),
        ("sav", "MTIME8.2", 90.5, timedelta(seconds=90.5)),
        ("sav", "EDATE10", 13_797_216_000, datetime(2020, 1, 1)),
        ("xport", "TIME8.", 108_000, timedelta(hours=30)),
        ("xport", "DATE9.", 21_915, datetime(2020, 1, 1)),
        ("xport", "DATETIME20.", 1_893_456_030, datetime(2020, 1, 1, 0, 0, 30)),
        ("dta", "%tdDD/NN/CCYY", 21_915, datetime(2020, 1, 1)),
        ("dta", "%-td", -1, datetime(1959, 12, 31)),
        ("dta", "%tcDDmonCCYY_HH:MM", 1_893_456_030_000, datetime(2020, 1, 1, 0, 0, 30)),
        ("dta", "%tcHH:MM", 108_000_000, timedelta(hours=30)),
        ("dta", "%tm", 720, 720),
    ],
)
def test_display_formats_mark_dates_and_durations(saved, kind, display, stored, meant):
    path = saved(kind, {"t": [stored, np.nan], "y": [0, 1]}, variable_format={"t": display})
    first, second = read_table(path)["t"]
    assert first == meant and pd.isna(second)
    assert read_table(path, fitted={"t": "code"})["t"][0] == stored


def test_stata_floats_as_levels(tmp_path):
    pytest.importorskip("pyreadstat")
    data = pd.DataFrame({"y": [0, 1, 1], "dose": np.float32([0.1, 0.3, 0.7])})
    data.to_stata(tmp_path / "a.dta")
    names = build_design("y ~ C(dose)", read_table(tmp_path / "a.dta")).schema.coefficient_names
    assert names[1:] == ("C(dose)[T.0.3]", "C(dose)[T.0.7]")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_letters_in_a_transport_file(saved, encoding):
    word = "Zür€".encode(encoding)
    content = saved("xport", {"town": ["#" * len(word), "", "Bern"]}).read_bytes()
    frame = read_table(io.BytesIO(content.replace(b"#" * len(word), word)))
    assert frame["town"].tolist() == ["Zür€", "", "Bern"]


@pytest.mark.parametrize(
    ("codes", "meanings", "form", "read"),
    [
        ([0, 1], {0: "2", 1: "1"}, "text", ["2", "1"]),
        ([1, 2, 3], {1: "2"}, "text", ["2", "2 (no label)", "3"]),
        ([2, 3], {2: "b", 3: "c"}, "number", [2, 3]),
        ([2, 3], {2: "3", 3: "2"}, "number", ["3", "2"]),
        ([2, 3], {2: "3", 3: "2"}, "code", [2, 3]),
        ([1234567, 1234568], {1234567: "a", 1234568: "a"}, "text", ["1234567 a", "1234568 a"]),
    ],
)
def test_the_model_settles_whether_labels_or_codes_are_read(saved, codes, meanings, form, read):
    path = saved("sav", {"G": codes}, variable_value_labels={"G": meanings})
    assert read_table(path, fitted={"g": form})["G"].tolist() == read


def test_a_polars_categorical_of_numerals_is_a_factor():
    pl = pytest.importorskip("polars")
    columns = {"y": [0, 1] * 25, "site": list(map(str, range(101, 126))) * 2}
    table = pl.DataFrame(columns).with_columns(pl.col("site").cast(pl.Categorical))
    frames = read_table(table), pd.DataFrame(columns).astype({"site": "category"})
    ours, theirs = (build_design("y ~ site", f).schema.coefficient_names for f in frames)
    assert ours == theirs and len(ours) == 25


def workbook(*rows):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_spreadsheet_cells_keep_their_types():
    frame = read_table(
        workbook(
            ["gap", "day", "flag", "x"],
            [timedelta(hours=30), date(2020, 1, 1), True, 1.234],
            [time(3), datetime(2020, 1, 2, 6), False, "2,5"],
            ["NA", None, True, "#N/A"],
        )
    )
    assert frame.iloc[:2].to_dict("list") == {
        "gap": [timedelta(hours=30), timedelta(hours=3)],
        "day": [datetime(2020, 1, 1), datetime(2020, 1, 2, 6)],
        "flag": [True, False],
        "x": [1.234, 2.5],
    }
    assert frame.iloc[2].isna().tolist() == [True, True, False, True]


def test_a_spreadsheet_error_is_refused_as_in_csv():
    rows = [["y", "x"], *([k % 2, k / 4] for k in range(8)), [1, "#DIV/0!"]]
    for file in workbook(*rows), io.StringIO("\n".join(f"{y},{x}" for y, x in rows)):
        with pytest.raises(DataError, match="'#DIV/0!' in row 9"):
            build_design("y ~ x", read_table(file))


def test_a_spreadsheet_total_is_refused():
    with pytest.raises(DataError, match="is a total"):
        read_table(workbook(["g", "k"], ["a", 1], ["b", 2], ["Total", 3]))


def test_opendocument():
    pytest.importorskip("python_calamine")
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    number = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = [text.format("id") + text.format("x"), text.format("007") + number.format(1.5)]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
    frame = read_table(io.BytesIO(file.getvalue()), labels=["id"])
    assert frame.to_dict("list") == {"id": ["007"], "x": [1.5]}
