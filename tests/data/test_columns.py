import numpy as np
import pandas as pd
import pytest

from limen.data.columns import find_columns, read_column
from limen.data.labels import match
from limen.errors import DataError


@pytest.mark.parametrize(
    ("header", "names", "found"),
    [
        ([" AGE ", "Y"], ["age", "y"], {"age": " AGE ", "y": "Y"}),
        (["N", "n"], ["n"], {"n": "n"}),
        (["Id", "ID"], ["id"], {}),
        (["x"], ["x", "X"], {"x": "x"}),
        (["AB"], ["Ab", "aB"], {}),
    ],
)
def test_another_case_matches_only_where_one_column_could_be_meant(header, names, found):
    columns = find_columns(pd.DataFrame(columns=header), names)
    assert {name: column.name for name, column in columns.items()} == found


def test_two_columns_with_one_name_are_refused():
    with pytest.raises(DataError, match="2 columns named 'x'"):
        find_columns(pd.DataFrame(columns=["x", "x "]), ["x"])


def test_a_frame_has_the_missing_markers_of_a_file():
    values = read_column("x", pd.Series(["1.5", "\\N", "Null", "."]), "number")
    np.testing.assert_array_equal(values, [1.5, np.nan, np.nan, np.nan])


def test_a_level_saved_in_single_precision_is_found():
    known = np.float32([0.1, 0.2]).astype(float)
    assert match(np.array([0.2, 0.1, 0.3]), known).tolist() == [1, 0, -1]
    assert match(np.array([0.5 + 1e-9, 0.25]), np.array([0.25, 0.5])).tolist() == [-1, 0]
