"""Read tables from files and frames, and write results safely."""

from limen.io.export import write_csv
from limen.io.read import read_table, read_with_cells
from limen.io.write import check_output, write_atomically

__all__ = ["check_output", "read_table", "read_with_cells", "write_atomically", "write_csv"]
