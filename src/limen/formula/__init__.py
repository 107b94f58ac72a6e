"""Formulas: parse them, apply them to data, and code new data the same way."""

from limen.data.sample import UNKNOWN_GROUP, RandomTerm, Rows, Sample, TermRows
from limen.formula.design import Design, build_design
from limen.formula.parse import Formula, parse_formula, resolve_formula
from limen.formula.response import code_binary
from limen.formula.schema import Schema, Variable

__all__ = [
    "UNKNOWN_GROUP",
    "Design",
    "Formula",
    "RandomTerm",
    "Rows",
    "Sample",
    "Schema",
    "TermRows",
    "Variable",
    "build_design",
    "code_binary",
    "parse_formula",
    "resolve_formula",
]
