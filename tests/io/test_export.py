import contextlib
import csv
import io

import numpy as np
import pandas as pd

from limen.io import write_table


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", " @x", "-a", "-1.5", "a\r=1", "é", None]
    frame = pd.DataFrame({"=h": cells, "c": pd.Categorical(cells), "n": -0.1}, index=[5] * 7)
    write_table(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=h", "c", "n"]
    assert rows == [[c, c, "-0.1"] for c in ["'=1+1", "' @x", "'-a", "-1.5", "a\n=1", "é", ""]]


def written(frame):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        write_table(frame, "-")
    return out.getvalue()


def test_every_type_is_written_as_pandas_writes_it():
    frame = pd.DataFrame(
        {
            "float": [0.1 + 0.2, -1e-300, np.nan, np.inf],
            "short": np.array([0.1, 2.5, np.nan, -3], dtype=np.float32),
            "whole": pd.array([2**62, None, -1, 0], dtype="Int64"),
            "flag": [True, False, True, False],
            "date": pd.to_datetime(["2024-01-31", None, "2024-02-01", "1999-12-31"]),
            "gap": pd.to_timedelta([1, 2, None, 4], unit="D"),
            'a,"b"': ['say "no"', "a,b", "two\nlines", None],
            "mixed": [1, -2.5, "x", None],
        }
    )
    frame = pd.concat([frame] * 3000)
    frame.iloc[-1, 4] += pd.Timedelta(hours=1)
    for part in (frame, frame[:4], frame[:0], frame[["float"]]):
        assert written(part) == part.to_csv(index=False, lineterminator="\n")


def test_one_formula_among_many_numbers_is_found():
    for cell in ("-1-1", "-.", "+1e", "-1\0a"):
        lines = written(pd.DataFrame({"x": [*map(str, range(-500, 500)), cell]})).split("\n")
        assert (lines[1], lines[-2]) == ("-500", "'" + cell)
