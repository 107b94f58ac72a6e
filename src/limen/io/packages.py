"""Stata, SPSS and SAS files, through ReadStat: their value labels, dates and durations."""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np
import pandas as pd

from limen.data.labels import ValueCodes, label_text
from limen.data.spelling import decode, tidy_text
from limen.io.request import Form, Request

_SPSS_DURATION = "[DM]?TIME"
_SAS_DURATION = "(TIME|HHMM|HOUR|MMSS|TOD|TIMEAMPM|(IS|E|B)8601TM)"
_SAS_DATE = "(DATE|WEEKDAT[EX]|WORDDAT[EX]|(MMDDYY|DDMMYY|YYMMDD)[BCDNPS]?|(IS|E|B)8601DA)"
_SAS_DATETIME = "(DATETIME|DATEAMPM|MDYAMPM|(IS|E|B)8601DT|[EB]8601DN)"
# The display formats that mark a time, with the seconds in its unit and its origin, if it is a
# date. pyreadstat's own conversion knows few of Stata's, and wraps durations at 24 hours.
_SAS_TIMES: list[tuple[str, float, str | None]] = [
    (_SAS_DURATION, 1, None),
    (_SAS_DATE, 86400, "1960-01-01"),
    (_SAS_DATETIME, 1, "1960-01-01"),
]
_TIMES: dict[str, list[tuple[str, float, str | None]]] = {
    "dta": [
        ("%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|[aApP]\\.?[mM]|[:._s])+", 1e-3, None),
        ("%-?t[cC].*", 1e-3, "1960-01-01"),
        ("%-?t?d.*", 86400, "1960-01-01"),
    ],
    "sav": [(_SPSS_DURATION, 1, None), ("([AEJS]?DATE|DATETIME|YMDHMS)", 1, "1582-10-14")],
    "sas7bdat": _SAS_TIMES,
    "xport": _SAS_TIMES,
}


def read_package(kind: str, content: bytes, request: Request) -> pd.DataFrame:
    """Read a file of one of pyreadstat's kinds. Declared missing values are missing."""
    read = getattr(request.library("pyreadstat", "stats"), f"read_{kind}")
    # A transport file names no encoding. Latin-1 hands its bytes over unchanged.
    options = {"encoding": "ISO-8859-1" if kind == "xport" else None}
    names = read(io.BytesIO(content), metadataonly=True, **options)[1].column_names
    chosen = [names[i] for i in request.choose(names)]
    frame, about = read(
        io.BytesIO(content), usecols=chosen, disable_datetime_conversion=True, **options
    )
    forms = {names[i]: request.fitted[n] for i, n in request.find(names, request.fitted).items()}
    codes = ValueCodes()
    for name, column in list(frame.items()):
        stored, form = about.readstat_variable_types[name], forms.get(name)
        if stored == "string" and kind == "xport":
            distinct = column.dropna().unique()
            spelt = decode("\0".join([*distinct, "."]).encode("latin-1")).split("\0")
            frame[name] = column.map(dict(zip(distinct, spelt, strict=False)))
        if stored == "string" or form == "code":
            continue
        if column.dtype == object:  # whole numbers, with some missing
            frame[name] = column = column.astype(np.float64)
        if coded := _factor_codes(column, about.variable_value_labels.get(name, {}), form):
            levels = pd.Index(coded.values()).get_indexer(column)
            frame[name] = pd.Categorical.from_codes(levels, pd.Index(coded))
            codes[name] = coded
        elif (times := _times(kind, about.original_variable_types[name], column)) is not None:
            frame[name] = times
        elif stored == "float":  # ReadStat widens it, which would turn 0.1 into 0.10000000149
            frame[name] = column.astype(np.float32)
    if codes:
        frame.attrs["value_codes"] = codes
    return frame


def _times(kind: str, display: str | None, column: pd.Series) -> Any:
    """The dates or durations that a column's display format says it holds, if any."""
    for pattern, seconds, origin in _TIMES[kind]:
        if re.fullmatch(pattern + r"[0-9.]*", display or ""):
            spans = (column.to_numpy(np.float64) * (seconds * 1e6)).round().astype("m8[us]")
            return spans if origin is None else np.datetime64(origin, "us") + spans
    return None


def _factor_codes(
    column: pd.Series, meanings: dict[Any, str], form: Form | None
) -> dict[str, float]:
    """Each value label's code, if the labels make the column a factor.

    They do not if it is an indicator coded 0 and 1, or if only some values have a label. New
    data may be so by chance, so there the model's `form` decides.
    """
    numbered = sorted(code for code in meanings if isinstance(code, int | float))
    if not numbered:
        return {}
    texts = [tidy_text(meanings[code]) for code in numbered]
    if len(set(texts)) < len(texts) or not all(texts):
        texts = [f"{label_text(code)} {text}" for code, text in zip(numbered, texts, strict=True)]
    present = set(column.dropna().unique().tolist())
    coded = dict(zip(texts, numbered, strict=True))
    bare = sorted(present - set(numbered))
    if form == "text":  # a value without a label must not pass for one whose label is that number
        spelt = zip(map(label_text, bare), bare, strict=True)
        return coded | {f"{text} (no label)" if text in coded else text: c for text, c in spelt}
    if bare or set(numbered) <= {0, 1} or present == {0, 1}:
        return {}
    worded = pd.to_numeric(pd.Series(texts), errors="coerce").isna().all()
    return {} if form == "number" and worded else coded
