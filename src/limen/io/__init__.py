"""Read tables from files and frames, and write results safely."""

from limen.io.read import read_table, read_with_cells
from limen.io.write import check_output, table_writer, write_atomically, write_points, write_table

__all__ = [
    "check_output",
    "read_table",
    "read_with_cells",
    "table_writer",
    "write_atomically",
    "write_points",
    "write_table",
]
